//! Replays `day/decisions.txt`, which `day/record` took from running servers.

use std::{collections::HashSet, hint::black_box};

use super::case::{self, Clock, Engine, Question, Terms};

const RECORD: &str = include_str!("../day/decisions.txt");
const DAYS_A_ROUND: usize = 10;

struct Decision {
    token: usize,
    /// Its place among that token's questions.
    number: usize,
    is_allowed: bool,
}

#[derive(Default)]
struct Day {
    tokens: Vec<(Terms, Vec<Question>)>,
    decisions: Vec<Decision>,
}

impl Day {
    fn read() -> Self {
        let list = |text: &'static str| &*Vec::from_iter(text.split(',')).leak();
        let mut day = Self::default();
        for line in RECORD.lines() {
            let words: [&str; 10] = Vec::from_iter(line.split(' ')).try_into().unwrap();
            let [
                kind,
                token,
                environment,
                source_environment,
                thread,
                project,
                operation,
                runtime_mode,
                interaction_mode,
                last,
            ] = words;
            if kind == "token" {
                let terms = Terms {
                    blocks: last.parse().unwrap(),
                    environment,
                    source_environment,
                    thread,
                    projects: list(project),
                    operations: list(operation),
                    runtime_modes: ordered::<hallpass::model::RuntimeMode>(list(runtime_mode)),
                    interaction_modes: ordered::<hallpass::model::InteractionMode>(list(interaction_mode)),
                };
                day.tokens.push((terms, Vec::new()));
                continue;
            }
            let token: usize = token.parse().unwrap();
            let questions = &mut day.tokens[token].1;
            day.decisions.push(Decision { token, number: questions.len(), is_allowed: last.parse().unwrap() });
            questions.push(Question {
                environment,
                source_environment,
                thread,
                project,
                operation,
                runtime_mode,
                interaction_mode,
            });
        }
        day
    }

    /// Microseconds for all its decisions, on tokens that the engine has not seen. Each verdict must be the recorded one.
    fn replay(&self, engine: &mut dyn Engine, clock: Clock) -> f64 {
        let mut grants = Vec::new();
        for (terms, questions) in &self.tokens {
            let grant = engine.issue(terms);
            engine.prepare(grant, questions);
            grants.push(grant);
        }
        let start = clock();
        for &Decision { token, number, is_allowed } in &self.decisions {
            let question = black_box(&self.tokens[token].1[number]);
            assert_eq!(engine.decide(grants[token], number, question), is_allowed, "{}: {question:?}", engine.name());
        }
        (clock() - start).as_secs_f64() * 1e6
    }
}

/// From narrow to broad.
fn ordered<Mode: std::str::FromStr + Ord>(modes: &[&'static str]) -> &'static [&'static str] {
    let mut modes = modes.to_vec();
    modes.sort_by_key(|mode| mode.parse::<Mode>().ok());
    modes.leak()
}

pub fn compare(engines: &mut [&mut dyn Engine], clock: Clock) {
    let day = Day::read();
    let (all, first_sights) = (day.decisions.len(), day.tokens.len());
    let distinct =
        |(_, questions): &(Terms, Vec<Question>)| HashSet::<_>::from_iter(questions.iter().map(Question::facts)).len();
    let different: usize = day.tokens.iter().map(distinct).sum();
    let (new, repeated) = (different - first_sights, all - different);
    let title =
        format!("A decision of the recorded day: {first_sights} first sights, {new} new calls, {repeated} repeated");
    case::report(engines, [&title], |engine| {
        [(0..DAYS_A_ROUND).map(|_| day.replay(engine, clock)).sum::<f64>() / (DAYS_A_ROUND * all) as f64]
    });
}

//! The closed set of checks that a block may hold, and their Datalog.

use std::{collections::BTreeSet, fmt};

use biscuit_auth::builder::{self, Binary, Check, CheckKind, Expression, Op, Predicate, Rule, Term};

use crate::model::{Timestamp, word::string_enum};

string_enum! {
    /// A fact that the verifier supplies, once, for a call. The other two are `time` and `tasks`.
    pub enum Name {
        /// The verifier's own environment.
        Environment = "environment",
        /// The environment of the grant's holder.
        SourceEnvironment = "source_environment",
        /// The grant's holder.
        SourceThread = "source_thread",
        /// The project that the call reaches; on a reply, the replier's.
        TargetProject = "target_project",
        /// What the call does.
        Operation = "operation",
        /// The target's runtime mode on a send, else the narrowest.
        RuntimeMode = "runtime_mode",
        /// The target's interaction mode on a send, else the narrowest.
        InteractionMode = "interaction_mode",
    }
}

pub(super) const TIME: &str = "time";
pub(super) const TASKS: &str = "tasks";

/// One check. `Display` gives its Datalog, with quotes and control characters escaped.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Caveat {
    /// `name("value")`
    Is(Name, String),
    /// `name($x), {set}.contains($x)`
    In(Name, BTreeSet<String>),
    /// `time($t), $t < date`
    Before(Timestamp),
    /// `tasks($n), $n < number`
    MaxTasks(u64),
}

impl Caveat {
    /// The fact that this checks, or none for `time` and `tasks`.
    pub fn name(&self) -> Option<Name> {
        match self {
            Self::Is(name, _) | Self::In(name, _) => Some(*name),
            Self::Before(_) | Self::MaxTasks(_) => None,
        }
    }

    /// Built as a syntax tree, so that no value is ever parsed as Datalog.
    pub(super) fn to_check(&self) -> Check {
        let (name, term, ops) = match self {
            Self::Is(name, value) => (name.as_str(), builder::string(value), None),
            Self::In(name, values) => {
                let set = Term::Set(values.iter().map(|value| builder::string(value)).collect());
                let ops = vec![Op::Value(set), Op::Value(builder::var("x")), Op::Binary(Binary::Contains)];
                (name.as_str(), builder::var("x"), Some(ops))
            }
            Self::Before(end) => (TIME, builder::var("t"), Some(less_than("t", date(*end)))),
            Self::MaxTasks(most) => (TASKS, builder::var("n"), Some(less_than("n", integer(*most)))),
        };
        let query = Rule::new(
            Predicate::new("query".into(), []),
            vec![Predicate::new(name.into(), [term])],
            ops.map(|ops| Expression { ops }).into_iter().collect(),
            Vec::new(),
        );
        Check { queries: vec![query], kind: CheckKind::One }
    }
}

fn less_than(variable: &str, bound: Term) -> Vec<Op> {
    vec![Op::Value(builder::var(variable)), Op::Value(bound), Op::Binary(Binary::LessThan)]
}

/// Biscuit's integers are signed.
pub(super) fn integer(count: u64) -> Term {
    Term::Integer(i64::try_from(count).unwrap_or(i64::MAX))
}

/// Biscuit's dates are whole seconds since 1970.
pub(super) fn date(time: Timestamp) -> Term {
    Term::Date(u64::try_from(time.as_second()).unwrap_or(0))
}

impl fmt::Display for Caveat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Is(name, value) => write!(f, "check if {name}({value:?})"),
            Self::In(name, values) if values.is_empty() => write!(f, "check if {name}($x), {{,}}.contains($x)"),
            Self::In(name, values) => write!(f, "check if {name}($x), {values:?}.contains($x)"),
            Self::Before(end) => write!(f, "check if {TIME}($t), $t < {end:.0}"),
            Self::MaxTasks(most) => write!(f, "check if {TASKS}($n), $n < {most}"),
        }
    }
}

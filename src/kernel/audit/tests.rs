//! The log over many entries and many days, and every way of spoiling one entry of an export.

use std::sync::{
    Arc,
    atomic::{AtomicI64, Ordering},
};

use futures_util::TryStreamExt;
use rand::{Rng, SeedableRng, rngs::StdRng, seq::SliceRandom};
use serde_json::json;

use super::{
    Entry, Event,
    chain::{Checkpoint, Link},
    checkpoints,
    search::{AuditFilter, BLOCK},
    verify::{self, Fault, Verified},
};
use crate::{
    kernel::{
        Result, Service, Settings,
        audit::{By, Fact},
        context::page::Paging,
        store::Folder,
    },
    model::{GrantId, Timestamp},
};

const DAY: i64 = 86_400;

struct Log {
    service: crate::kernel::User,
    second: Arc<AtomicI64>,
    _folder: tempfile::TempDir,
}

impl Log {
    async fn new(config: &str) -> Self {
        let (folder, second) = (tempfile::tempdir().unwrap(), Arc::new(AtomicI64::new(20_000 * DAY)));
        std::fs::write(folder.path().join("hallpass.toml"), config).unwrap();
        let shared = Arc::clone(&second);
        let clock = Arc::new(move || Timestamp::from_second(shared.load(Ordering::Relaxed)).unwrap());
        let settings = Settings { loop_limit: 10, rate_limit: 0, clock };
        let service = Service::open(Folder::new(folder.path().into()), settings).unwrap();
        service.start().await.unwrap();
        Self { service, second, _folder: folder }
    }

    fn pass(&self, seconds: i64) {
        self.second.fetch_add(seconds, Ordering::Relaxed);
    }

    /// Lets days pass, with a clean-up on each.
    async fn run_for(&self, days: u32) {
        for _ in 0..days {
            self.pass(DAY);
            self.service.clean_up().await.unwrap();
        }
    }

    /// Records the events, and signs the last.
    async fn add(&self, events: impl IntoIterator<Item = Event>) {
        let events = Vec::from_iter(events);
        let added = self.service.write(|tx| {
            events.into_iter().try_for_each(|event| event.record(tx))?;
            checkpoints::store(tx, 1)
        });
        added.await.unwrap();
    }

    async fn fill(&self, count: u64) {
        self.add((0..count).map(|number| Event {
            kind: "test.filled".into(),
            detail: json!({ "number": number }),
            ..Event::new(&By::User, Fact::Resumed)
        }))
        .await;
    }

    async fn export(&self) -> Vec<String> {
        let text: String = Arc::clone(&self.service).export_audit().await.unwrap().try_collect().await.unwrap();
        text.lines().map(String::from).collect()
    }

    fn verify(&self, lines: &[String], kept: &[Checkpoint]) -> Result<Verified, Fault> {
        let key = self.service.list_keys().unwrap()[0].public_key;
        verify::verify(lines.join("\n").as_bytes(), &[key], kept)
    }

    /// The entry that a spoilt export is blamed on.
    fn blamed(&self, lines: &[String]) -> u64 {
        match self.verify(lines, &[]).unwrap_err() {
            Fault::Changed(seq, _) | Fault::Unreadable(seq, _) | Fault::Missing { seq, .. } | Fault::CutOff(seq, _) => {
                seq
            }
            other => panic!("{other}"),
        }
    }

    async fn find(&self, filter: &AuditFilter, limit: usize) -> Vec<Entry> {
        let (mut found, mut cursor) = (Vec::new(), None);
        loop {
            let page = self.service.list_audit(filter.clone(), Paging::new(Some(limit), cursor)).await.unwrap();
            found.extend(page.items);
            cursor = page.next_cursor;
            if cursor.is_none() {
                return found;
            }
        }
    }
}

fn entries(lines: &[String]) -> impl Iterator<Item = (usize, Entry)> {
    lines.iter().enumerate().filter_map(|(at, line)| Some((at, serde_json::from_str(line).ok()?)))
}

#[tokio::test]
async fn any_entry_that_is_changed_dropped_or_moved_is_named() {
    let log = Log::new("").await;
    log.fill(4).await;
    log.fill(3).await;
    let good = log.export().await;
    assert_eq!(log.verify(&good, &[]).unwrap().last_seq, 7);
    assert_eq!(entries(&good).count(), 7);

    for (at, Entry { seq, .. }) in entries(&good) {
        for byte in 0..good[at].len() {
            let (mut changed, mut line) = (good.clone(), good[at].clone().into_bytes());
            line[byte] ^= 1;
            changed[at] = String::from_utf8(line).unwrap();
            assert_eq!(log.blamed(&changed), seq, "{}", changed[at]);
        }
        let mut dropped = good.clone();
        let line = dropped.remove(at);
        assert_eq!(log.blamed(&dropped), seq);
        assert_eq!(log.blamed(&good[..at]), seq);
        for to in (0..good.len()).filter(|&to| to != at) {
            let mut moved = dropped.clone();
            moved.insert(to, line.clone());
            assert!(log.verify(&moved, &[]).is_err(), "entry {seq} moved to line {to}");
        }
    }
}

#[tokio::test]
async fn nothing_can_be_added_to_a_checkpoints_line() {
    let log = Log::new("").await;
    log.fill(2).await;
    let mut lines = log.export().await;
    lines[2] = lines[2].replace('}', r#","kind":"grant.revoked","actor":"user"}"#);
    assert!(matches!(log.verify(&lines, &[]), Err(Fault::Padded(3))));
}

#[tokio::test]
async fn no_bit_of_a_checkpoints_line_can_be_changed() {
    let log = Log::new("").await;
    log.fill(2).await;
    let good = log.export().await;
    let end = good.len() - 1;
    for byte in 0..good[end].len() {
        // One of these bits changes a letter's case, which a hexadecimal number does not notice.
        for bit in 0..7 {
            let (mut changed, mut line) = (good.clone(), good[end].clone().into_bytes());
            line[byte] ^= 1 << bit;
            changed[end] = String::from_utf8(line).unwrap();
            assert!(log.verify(&changed, &[]).is_err(), "{}", changed[end]);
        }
    }
}

#[tokio::test]
async fn a_mangled_export_is_refused_or_still_says_the_same() {
    const SCRAPS: [&[u8]; 10] = [
        b"\n",
        b"\r\n",
        b" ",
        b"\xef\xbb\xbf",
        b"\xff\0",
        b"18446744073709551615",
        b"-1e999",
        br#""seq":1,"#,
        br#"{"checkpoint""#,
        &[b'['; 300],
    ];
    let (log, mut rng) = (Log::new("").await, StdRng::seed_from_u64(6));
    log.fill(2).await;
    log.fill(2).await;
    let (good, key) = (log.export().await, log.service.list_keys().unwrap()[0].public_key);
    let rounds = std::env::var("HALLPASS_FUZZ_ROUNDS").map_or(5000, |rounds| rounds.parse().unwrap());
    let mut passed = 0;
    for _ in 0..rounds {
        let mut bytes = good.join("\n").into_bytes();
        for _ in 0..rng.gen_range(1..4) {
            // Half of the cuts fall between lines, where a change is hardest to see.
            let breaks: Vec<_> = (0..bytes.len()).filter(|&at| bytes[at] == b'\n').chain([0, bytes.len()]).collect();
            let mut place =
                || if rng.r#gen() { *breaks.choose(&mut rng).unwrap() } else { rng.gen_range(0..=bytes.len()) };
            let (a, b, to) = (place(), place(), place());
            let span = a.min(b)..a.max(b);
            let (gone, new) = match rng.gen_range(0..4) {
                0 => (span, Vec::new()),
                1 => (to..to, bytes[span].to_vec()),
                2 => (to..to, SCRAPS.choose(&mut rng).unwrap().to_vec()),
                _ => (to..bytes.len().min(to + 1), vec![rng.r#gen()]),
            };
            bytes.splice(gone, new);
        }
        if verify::verify(&bytes[..], &[key], &[]).is_ok() {
            let text = String::from_utf8(bytes).unwrap().replace('\u{feff}', "");
            let lines: Vec<_> = text.lines().map(str::trim).filter(|line| !line.is_empty()).map(String::from).collect();
            let said = |lines: &[String]| Vec::from_iter(entries(lines).map(|(at, _)| lines[at].clone()));
            assert!(said(&lines) == said(&good) && lines.iter().all(|line| good.contains(line)), "{text}");
            passed += 1;
        }
    }
    assert!(passed > 0 && passed < rounds / 4, "{passed} of {rounds} passed");
}

#[tokio::test]
async fn hashes_made_anew_are_found_at_the_next_checkpoint() {
    let log = Log::new("").await;
    log.fill(4).await;
    log.fill(3).await;
    let (good, mut head) = (log.export().await, Link::origin());
    let mut forged = good.clone();
    for (at, mut entry) in entries(&good) {
        if entry.seq == 6 {
            entry.event.actor = "server".into();
        }
        forged[at] = head.append(entry.at, &entry.event).unwrap().1;
        head = serde_json::from_str(&forged[at]).unwrap();
    }
    assert!(matches!(log.verify(&forged, &[]), Err(Fault::Rewritten { first: 5, last: 7, .. })));

    let old = entries(&good).last().unwrap().1.hash;
    let forged: Vec<_> = forged.iter().map(|line| line.replace(&old, &head.hash)).collect();
    assert!(matches!(log.verify(&forged, &[]), Err(Fault::Signature { .. })));
}

#[tokio::test]
async fn a_head_or_tail_cannot_be_cut_at_a_checkpoint() {
    let log = Log::new("").await;
    log.fill(4).await;
    log.fill(3).await;
    let good = log.export().await;
    assert!(good[4].contains("middle"));
    assert_eq!((log.blamed(&good[4..]), log.blamed(&good[..5])), (1, 5));
    let relabelled = |lines: &[String], kind| Vec::from_iter(lines.iter().map(|line| line.replacen("middle", kind, 1)));
    assert!(matches!(log.verify(&relabelled(&good[4..], "start"), &[]), Err(Fault::Signature { .. })));
    assert!(matches!(log.verify(&relabelled(&good[..5], "end"), &[]), Err(Fault::Signature { .. })));
}

#[tokio::test]
async fn retention_drops_only_old_blocks_and_says_so() {
    let log = Log::new("[audit]\nkeep_days = 30").await;
    log.fill(10).await;
    let early = log.service.audit_checkpoint().await.unwrap();
    log.fill(2 * BLOCK).await;
    let late = log.service.audit_checkpoint().await.unwrap();
    log.run_for(2).await;
    log.fill(BLOCK).await;
    log.run_for(29).await;
    assert_eq!(log.verify(&log.export().await, std::slice::from_ref(&early)).unwrap().pruned, 0);

    log.run_for(1).await;
    let export = log.export().await;
    assert_eq!(log.verify(&export, &[late]).unwrap().pruned, 2 * BLOCK);
    assert!(matches!(log.verify(&export, &[early]), Err(Fault::Pruned { kept: 10, .. })));
    assert_eq!(log.blamed(&export[1..]), 1);
    assert_eq!(log.blamed(&[&export[..1], &export[2..]].concat()), 2 * BLOCK + 1);
    let kept = log.find(&AuditFilter::default(), 1000).await;
    assert_eq!((kept[0].event.kind.as_str(), &kept[0].event.detail["throughSeq"]), ("audit.pruned", &json!(2 * BLOCK)));
    assert_eq!(kept.last().unwrap().seq, 2 * BLOCK + 1);
}

#[tokio::test]
async fn a_clock_that_jumps_ahead_drops_nothing_then_or_later() {
    let log = Log::new("[audit]\nkeep_days = 3").await;
    let pruned = async || log.verify(&log.export().await, &[]).unwrap().pruned;
    log.fill(BLOCK + 1).await;
    log.run_for(3).await;
    for jump in [730 * DAY, 0, 3600, -730 * DAY - 3600] {
        log.pass(jump);
        log.service.clean_up().await.unwrap();
        assert_eq!(pruned().await, 0, "after a jump of {jump} s");
    }
    log.run_for(1).await;
    assert_eq!(pruned().await, 0);
    log.run_for(1).await;
    assert_eq!(pruned().await, BLOCK);
}

#[tokio::test]
async fn what_was_logged_under_a_clock_that_was_behind_is_kept_when_it_is_set_right() {
    let log = Log::new("").await;
    log.pass(-20_000 * DAY);
    log.fill(BLOCK + 1).await;
    log.service.clean_up().await.unwrap();
    log.pass(20_000 * DAY);
    log.run_for(2).await;
    assert_eq!(log.verify(&log.export().await, &[]).unwrap().pruned, 0);
}

#[tokio::test]
async fn retention_never_takes_the_newest_entry_and_can_be_turned_off() {
    for (config, count) in [("[audit]\nkeep_days = 1", BLOCK), ("[audit]\nkeep_days = 0", BLOCK + 1)] {
        let log = Log::new(config).await;
        log.fill(count).await;
        log.run_for(5).await;
        assert_eq!(entries(&log.export().await).count() as u64, count);
    }
}

#[tokio::test]
async fn a_search_finds_what_reading_every_entry_finds() {
    let (log, mut rng) = (Log::new("").await, StdRng::seed_from_u64(6));
    let start = log.service.now();
    let grant = |number: u32| format!("gr_{number}").parse::<GrantId>().unwrap();
    let thread = |number: u32| log.service.address(&format!("th_{number}").parse().unwrap());
    for step in 0..32 {
        // Names come and go, so that blocks differ, and the clock is sometimes set back.
        let near = |rng: &mut StdRng| step / 4 + rng.gen_range(0..2);
        let event = |_| {
            let kind = ["a.one", "a.two", "b.one"].choose(&mut rng).unwrap();
            let event =
                Event { kind: kind.to_string(), ..Event::new(&By::Thread(thread(near(&mut rng))), Fact::Resumed) }
                    .thread(thread(near(&mut rng)));
            event.grant(grant(near(&mut rng))).correlation(&near(&mut rng).to_string())
        };
        log.add((0..33).map(event)).await;
        log.pass(rng.gen_range(-20..40));
    }
    let all: Vec<_> = entries(&log.export().await).map(|(_, entry)| entry).collect();
    let mut hits = 0;
    for _ in 0..60 {
        let mut pick = |most| rng.gen_bool(0.3).then(|| rng.gen_range(0..most));
        let time = |second: u32| Timestamp::from_second(start.as_second() + i64::from(second)).unwrap();
        let filter = AuditFilter {
            grant: pick(9).map(grant),
            thread: pick(9).map(thread),
            correlation_id: pick(9).map(|id| id.to_string()),
            kind: pick(3).map(|kind| ["a", "a.two", "b"][kind as usize].into()),
            since: pick(300).map(time),
            until: pick(300).map(time),
        };
        let fits = |Entry { at, event, .. }: &&Entry| {
            let party = |it: String| event.thread.as_ref() == Some(&it) || event.actor == format!("thread:{it}");
            (filter.grant.is_none() || filter.grant == event.grant_id)
                && (filter.correlation_id.is_none() || filter.correlation_id == event.correlation_id)
                && filter.thread.as_ref().map(ToString::to_string).is_none_or(party)
                && filter.kind.as_ref().is_none_or(|kind| event.kind.starts_with(kind))
                && filter.since.is_none_or(|since| since <= *at)
                && filter.until.is_none_or(|until| *at < until)
        };
        let expected: Vec<_> = all.iter().rev().filter(fits).map(|entry| entry.seq).collect();
        let found: Vec<_> = log.find(&filter, 32).await.iter().map(|entry| entry.seq).collect();
        assert_eq!(found, expected, "{filter:?}");
        hits += usize::from(!found.is_empty());
    }
    assert!(hits > 20, "only {hits} filters found anything");
}

//! The running server, each time beside a baseline in the same run. Arguments choose the cases: `cargo bench --bench
//! server -- wait link`. `scale` takes minutes and gigabytes, and runs only when it is named.

#![allow(clippy::unwrap_used, reason = "a benchmark that cannot run says so by panicking")]

mod baseline;
mod calls;
mod console;
mod load;
mod opa;
mod scale;
#[path = "../../tests/support/mod.rs"]
mod support;

const CASES: [(&str, fn()); 9] = [
    ("idle", calls::idle),
    ("wait", calls::wait),
    ("handoffs", calls::handoffs),
    ("authzen", opa::compare),
    ("sends", calls::sends),
    ("inbox", calls::inbox),
    ("link", calls::link),
    ("console", console::compare),
    ("scale", scale::compare),
];

fn main() {
    let mut asked: Vec<_> = std::env::args().skip(1).collect();
    if asked == [baseline::SERVE] {
        return baseline::serve();
    }
    asked.retain(|argument| !argument.starts_with('-'));
    for (name, case) in CASES {
        if asked.iter().any(|it| it == name || it == "all") || (asked.is_empty() && name != "scale") {
            case();
        }
    }
}

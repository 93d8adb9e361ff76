//! Three decisions, revocation look-up included, beside stock biscuit-auth.

#![allow(clippy::unwrap_used, reason = "a benchmark that cannot run says so by panicking")]

mod biscuits;
mod case;

fn main() {
    let start = std::time::Instant::now();
    case::compare(&mut [&mut biscuits::Hallpass::new(), &mut biscuits::Stock::new()], &|| start.elapsed());
}

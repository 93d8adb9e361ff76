//! The decisions of `benches/decisions`, beside Cedar and tenuo too. It is a crate of its own, so that hallpass does not
//! depend on them.

#[path = "../../decisions/biscuits.rs"]
mod biscuits;
#[path = "../../decisions/case.rs"]
mod case;
mod cedar;
mod day;
mod warrants;

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// What else runs on the machine does not count in it.
fn processor_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap()
}

fn main() {
    let engines: &mut [&mut dyn case::Engine] = &mut [
        &mut biscuits::Hallpass::new(),
        &mut biscuits::Stock::new(),
        &mut cedar::Cedar::new(),
        &mut warrants::Tenuo::new(true),
        &mut warrants::Tenuo::new(false),
    ];
    case::compare(engines, &processor_time);
    day::compare(engines, &processor_time);
}

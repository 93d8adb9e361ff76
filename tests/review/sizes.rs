//! An answer grows no faster than the set-up, and gives the rest on request.

use crate::support::*;

/// A chain of projects with three threads each, of which the first may message the next project.
fn chain(length: usize) -> Server {
    let server = Server::new();
    for n in 0..length {
        for k in 0..3 {
            server.create_thread(&format!("t{n}-{k}"), &format!("p{n}"), json!({}));
        }
    }
    server.create_thread("new", "apart", json!({}));
    for n in 1..length {
        server.grant(format!("t{}-0", n - 1), &[&format!("p{n}")]);
    }
    server
}

#[test]
fn paths_grow_with_the_threads_and_a_dry_run_does_not_grow() {
    let (small, large) = (chain(20), chain(60));
    let bytes = |server: &Server, path: &str| server.api("GET", path, Value::Null).text.len();
    for path in ["/review/reach/t0-0", "/review/who/p0"] {
        assert!(bytes(&large, path) < 3 * bytes(&small, path), "{path}");
        assert!(bytes(&large, &format!("{path}?all=true")) > 2 * bytes(&large, path), "{path}");
    }
    let ends = |reach: Value| Vec::from_iter(reach["influences"].list().iter().map(|it| it["to"].to_string()));
    let (mut bounded, mut all) = (ends(large.reach("t0-0")), ends(large.get("/review/reach/t0-0?all=true")));
    bounded.sort();
    all.sort();
    assert_eq!((bounded.len(), bounded), (179, all));

    let lines = |server: &Server, more: &str| server.cli(&format!("grant create new --to p0 --dry-run{more}")).ok();
    assert_eq!(lines(&large, "").lines().count(), lines(&small, "").lines().count());
    assert_mentions(&lines(&large, ""), &["paths: 180, through others: 177, projects: 60", "which --all shows"]);
    assert_mentions(&lines(&large, " --all"), &["p59/t59-2"]);
}

//! `review --since`

use std::fs;

use crate::{support::*, *};

#[test]
fn only_reach_that_is_new_since_the_saved_review_fails() {
    let w = World::new();
    w.change(&w.planner, mode("auto"));
    let grant = w.grant_with(&w.planner, &["api"], json!({"expiresAt": from_now(3600)}));
    let file = w.scratch.path().join("review.json");
    let save = || fs::write(&file, w.cli("review --json").ok()).unwrap();
    let compare = || w.cli(&format!("review --since '{}'", file.display()));
    let gains = |change: &dyn Fn() -> Value, words: &str| {
        save();
        change();
        let found = compare();
        assert_eq!(found.code, Some(3), "{found:#?}");
        assert_mentions(&found.stdout, &[words]);
    };
    let edit = |terms| w.patch(&format!("/grants/{grant}"), terms);
    gains(&|| edit(json!({"targetProjectIds": ["api", "web"]})), "hq/planner has gained in web");
    gains(&|| edit(json!({"expiresAt": null})), "hq/planner reaches api for longer");
    gains(&|| w.change(&w.worker, mode("auto")), "hq can start work in api in auto");
    gains(&|| json!(w.grant(&w.aide, &["api"])), "hq/aide has gained in api");
    gains(&|| w.say_with(&w.aide, "see", json!({"attachedThreadIds": ["stranger"]})), "hq/aide can read web/stranger");

    // The same terms under another id, and then fewer.
    save();
    let again = w.grant(&w.planner, &["api", "web"]);
    w.revoke(&grant);
    w.attenuate(&again, json!({"operations": ["read"]}));
    assert_mentions(&compare().ok(), &["No new reach"]);

    fs::write(&file, "{}").unwrap();
    let refused = compare();
    assert_eq!(refused.code, Some(1));
    assert_mentions(&refused.failure(), &["hallpass review --json"]);
}

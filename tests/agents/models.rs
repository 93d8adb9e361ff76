//! A thread's model, which is set through ACP.

use super::*;

/// Offers `small` and `large` in the way that `offer` says, and answers with the last request that set a model.
fn agent(offer: &str) -> Server {
    let script = format!(
        r#"hello ',"sessionCapabilities":{{"resume":{{}}}}'; set=nothing
        while take; do case $line in
          *session/new*|*session/resume*) respond '"result":{{"sessionId":"s",{offer}}}' ;;
          *session/set_*small*) set=small; respond '"result":{{}}' ;;
          *session/set_*large*) set=large; respond '"result":{{}}' ;;
          *session/set_*) error 'Invalid params' -32602 ;;
          *session/prompt*) say $set; end ;;
        esac; done"#
    );
    with_agent(&script, "")
}

#[test]
fn it_is_set_at_the_next_run_and_one_that_the_agent_refuses_names_those_on_offer() {
    let option = r#""configOptions":[{"id":"m","name":"M","category":"model","type":"select","currentValue":"small",
        "options":[{"value":"small","name":"S"},{"value":"large","name":"L"}]}]"#;
    let list = r#""models":{"currentModelId":"small","availableModels":[{"modelId":"small"},{"modelId":"large"}]}"#;
    for offer in [option, list] {
        let s = agent(&offer.replace('\n', ""));
        assert_eq!(s.ask("worker", "work"), "nothing");
        assert_eq!(s.cli("thread edit worker --model Large --json").json()["model"], "Large");
        assert_eq!(s.ask("worker", "work"), "large");

        s.patch("/threads/worker", json!({"model": "huge"}));
        s.say("worker", "work");
        assert_mentions(&s.ending("worker").1, &["refused the model huge. It offers small, large"]);
        assert_eq!(s.patch("/threads/worker", json!({"model": null}))["model"], Value::Null);
        assert_eq!(s.ask("worker", "work"), "nothing");
    }
}

#[test]
fn it_belongs_to_one_managed_agent() {
    let s = server();
    s.managed("worker", "api", "auto");
    s.patch("/threads/worker", json!({"model": "large"}));
    assert_eq!(s.patch("/threads/worker", json!({"agent": "unsteerable"}))["model"], Value::Null);
    let refused = s.api("POST", "/threads", json!({"projectId": "api", "title": "mine", "model": "large"}));
    assert_mentions(refused.problem(&[400, 422])["detail"].text(), &["only a managed thread has a model"]);
}

//! What reaches the sender of all that an agent writes.

use super::*;

/// The result of a run in which the agent does `turn`.
#[track_caller]
fn result_of(turn: &str) -> String {
    result(&with_agent(&format!("session; {turn}; end; stay"), ""))
}

#[track_caller]
fn result(s: &Server) -> String {
    let planner = s.planner();
    planner.send("worker", "work").unwrap();
    s.answer("worker");
    planner.wait("worker").unwrap()["result"].text().to_owned()
}

#[test]
fn noise_before_and_between_messages_is_logged_within_a_limit_and_harms_nothing() {
    let noise = r#"echo Update available; printf '\377\n{"level":30}\n\033]0;title\007'"#;
    let unknown = r#"update '{"sessionUpdate":"from_the_future"}'"#;
    let turn = format!("echo $HALLPASS_THREAD_TOKEN; {noise}; say one; {unknown}; seq 900 999; say ' two'; {noise}");
    let s = with_agent(&format!("{noise}; session; {turn}; end; stay"), "");
    assert_eq!(result(&s), "one two");
    let log = eventually("the noise is logged", || Some(s.log()).filter(|log| log.matches("not ACP").count() >= 20));
    assert!(log.contains("Update available") && log.contains("[credential]"), "{log}");
    assert!(!log.contains("output=999") && !log.contains("]0;title\x07"), "{log}");
}

#[test]
fn half_an_emoji_costs_one_character() {
    assert_eq!(result_of(r"say 'cut \ud83d'; say ' and whole \ud83d\ude00'"), "cut \u{fffd} and whole 😀");
}

#[test]
fn a_tool_call_in_the_middle_of_a_sentence_does_not_cut_the_answer() {
    let id = r#"',"messageId":"m"'"#;
    for (before, after) in [
        ("say 'It is not'".to_owned(), "say ' safe to run'".to_owned()),
        ("say 'It is not '".to_owned(), "say 'safe to run'".to_owned()),
        (format!("say 'It is n' {id}"), format!("say 'ot safe to run' {id}")),
    ] {
        assert_eq!(result_of(&format!("{before}; tool t read completed; {after}")), "It is not safe to run");
    }
    assert_eq!(result_of("say 'I will look.'; tool t read completed; say 'All is well.'"), "All is well.");
}

#[test]
fn the_words_of_a_subagent_or_of_another_conversation_are_not_the_answer() {
    let subagent = r#"say theirs ',"_meta":{"claudeCode":{"parentToolUseId":"t"}}'"#;
    let other = r#"update '{"sessionUpdate":"agent_message_chunk","content":{"type":"text","text":"other"}}' s2"#;
    assert_eq!(result_of(&format!("say mine; {subagent}; {other}")), "mine");
}

#[test]
fn files_and_links_are_kept_and_what_is_left_out_is_named() {
    let result = result_of(
        r#"say 'See: '; chunk '{"type":"resource_link","name":"log","uri":"file:///p/log"}'
        chunk '{"type":"resource","resource":{"uri":"file:///p/a.diff","text":"+added"}}'
        chunk '{"type":"resource","resource":{"uri":"file:///p/a.zip","blob":"AAAA"}}'
        chunk '{"type":"image","mimeType":"image/png","data":"AAAA"}' ',"messageId":"m"'"#,
    );
    for words in
        ["See: [log](file:///p/log)", "a.diff:\n+added", "a binary file (file:///p/a.zip)", "an image (image/png)"]
    {
        assert_mentions(&result, &[words]);
    }
}

#[test]
fn an_agent_that_wants_authenticate_gets_each_of_its_methods_until_one_works() {
    let script = r#"
        reply '"result":{"protocolVersion":1,"authMethods":[{"id":"key","name":"Key"},{"id":"saved","name":"Saved"}]}'
        while take; do case $line in
            *'"methodId":"saved"'*) known=1; respond '"result":{}' ;;
            *session/new*) if [ "$known" ]; then respond '"result":{"sessionId":"s"}'; else error Login -32000; fi ;;
            *session/prompt*) say started; end ;;
            *) error 'no key' ;;
        esac; done"#;
    assert_eq!(result(&with_agent(script, "")), "started");
}

#[test]
fn an_edit_by_a_relative_path_is_judged_in_the_projects_folder() {
    let script = r#"session; for path in src/a.rs ../a.rs; do
        printf '{"jsonrpc":"2.0","id":"p","method":"session/request_permission","params":{"sessionId":"s",%s,%s}}\n' \
            '"toolCall":{"toolCallId":"'$path'","kind":"edit","locations":[{"path":"'$path'"}]}' \
            '"options":[{"optionId":"y","name":"Yes","kind":"allow_once"}]'
        read -r _; done; stay"#;
    let s = with_agent(script, "");
    s.change("worker", json!({"runtimeMode": "auto-accept-edits"}));
    s.say("worker", "work");
    assert_eq!(s.question()["paths"], json!([s.folder("api").join("../a.rs")]));
}

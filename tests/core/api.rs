//! Projects and threads in the user's API, and the shape of its errors.

use crate::*;

#[test]
fn a_project_is_created_changed_and_deleted_once_it_is_empty() {
    let server = Server::new();
    let folder = &server.scratch.path().join("billing");
    let created = server.api("POST", "/projects", json!({"name": "Billing", "path": folder}));
    assert_eq!(created.status, 201);
    let id = created.json()["id"].text().to_owned();
    let path = format!("/projects/{id}");
    assert_eq!(server.get(&path), created.json());
    assert_fields(&server.patch(&path, json!({"name": "Money"})), json!({"id": id, "name": "Money", "path": folder}));
    server.create_thread("clerk", &id, json!({}));
    server.change("clerk", json!({"archived": true}));
    server.api("DELETE", &path, Value::Null).problem(&[409]);
    server.delete("/threads/clerk");
    server.delete(&path);
    server.api("GET", &path, Value::Null).problem(&[404]);
    assert_eq!(server.items("/projects"), json!([]));
}

#[test]
fn a_thread_starts_in_the_default_modes_and_never_moves_project() {
    let w = World::new();
    let created = w.api("POST", "/threads", json!({"projectId": "hq", "title": "New"}));
    assert_eq!(created.status, 201);
    let fields = json!({"projectId": "hq", "title": "New", "runtimeMode": "approval-required",
                        "interactionMode": "default", "archived": false, "activeGrantIds": []});
    assert_fields(&created.json(), fields.clone());
    let path = format!("/threads/{}", created.json()["id"].text());
    w.api("PATCH", &path, json!({"title": "Moved", "projectId": "api"})).problem(&[400, 409, 422]);
    assert_fields(&w.patch(&path, json!({"runtimeMode": "auto"})), merged(fields, json!({"runtimeMode": "auto"})));
}

#[test]
fn an_id_keeps_to_its_alphabet_and_length() {
    let w = World::new();
    for id in ["0", "A.b_c:d-e", &"x".repeat(128)] {
        w.planner.send(w.thread(id, "hq"), "task").unwrap();
    }
    for id in ["", "-a", "..", "a b", "a/b", "é", "a\"", &"x".repeat(129)] {
        w.api("POST", "/threads", json!({"id": id, "projectId": "hq", "title": "Bad"})).problem(BAD_INPUT);
        w.api("POST", "/projects", json!({"id": id, "name": "Bad"})).problem(BAD_INPUT);
    }
}

#[test]
fn a_refused_request_names_its_cause_and_leaves_nothing_behind() {
    let w = World::new();
    let thread = |fields| merged(json!({"id": "new", "projectId": "hq", "title": "New"}), fields);
    let cases = [
        ("/projects", json!({"id": "new"}), "name"),
        ("/projects", json!({"id": "new", "name": " "}), "name"),
        ("/projects", json!({"id": "new", "name": "x".repeat(100_000)}), "name"),
        ("/threads", thread(json!({"projectId": "nowhere"})), "nowhere"),
        ("/threads", thread(json!({"title": ""})), "title"),
        ("/threads", thread(json!({"title": "x".repeat(100_000)})), "title"),
        ("/threads", thread(json!({"runtimeMode": "root"})), "runtimeMode"),
        ("/threads/planner/messages", json!({"text": ""}), "text"),
        ("/threads/planner/messages", json!({"text": "x".repeat(120_001)}), "text"),
        ("/threads/planner/messages", json!({"text": "see", "attachedThreadIds": ["worker", "nobody"]}), "nobody"),
    ];
    for (path, body, cause) in cases {
        assert_mentions(w.api("POST", path, body).problem(&[400, 404, 422])["detail"].text(), &[cause]);
    }
    assert_eq!(w.queue(&w.planner), json!([]));
    assert_eq!(w.planner.read(&w.worker).code(), "thread_not_found");
    w.thread("new", "new");
}

#[test]
fn every_body_refuses_an_unknown_field() {
    let (w, grant) = granted();
    let cases = [
        ("POST", "/projects".to_owned(), json!({"name": "New"})),
        ("PATCH", "/projects/hq".to_owned(), json!({})),
        ("POST", "/threads".to_owned(), json!({"projectId": "hq", "title": "New"})),
        ("PATCH", "/threads/planner".to_owned(), json!({})),
        ("POST", "/threads/planner/messages".to_owned(), json!({"text": "hello"})),
        ("POST", "/grants".to_owned(), json!({"sourceThreadId": "planner", "targetProjectIds": ["api"]})),
        ("PATCH", format!("/grants/{grant}"), json!({"operations": ["read"]})),
        ("POST", format!("/grants/{grant}/attenuate"), json!({"operations": ["read"]})),
        ("POST", format!("/grants/{grant}/revoke"), json!({})),
    ];
    for (method, path, body) in cases {
        let problem = w.api(method, &path, merged(body, json!({"mispelt": true}))).problem(BAD_INPUT);
        assert_mentions(problem["detail"].text(), &["mispelt"]);
    }
    w.planner.send(&w.worker, "task").unwrap();
}

#[test]
fn errors_below_the_handlers_are_problems_too() {
    let server = Server::new();
    let admin = |method, path: &str| server.request(method, &format!("/api/v1{path}")).bearer(&server.admin_token());
    admin("GET", "/nothing").send().problem(&[404]);
    admin("PUT", "/projects").send().problem(&[405]);
    for path in ["/threads/%FF", "/threads/a%20b", "/grants/%00"] {
        admin("GET", path).send().problem(&[400, 404, 422]);
    }
    let bodies: [&[u8]; 6] = [b"", b"{", b"7", b"\xff", br#"{"name": "a"} x"#, br#"{"name": "a", "name": "b"}"#];
    for body in bodies {
        admin("POST", "/projects").body("application/json", body).send().problem(BAD_INPUT);
    }
    assert_eq!(server.items("/projects"), json!([]));
}

#[test]
fn a_body_past_two_mebibytes_gets_413_whether_or_not_its_length_is_declared() {
    let w = World::new();
    let limit = 2 * 1024 * 1024;
    let padded = |size: usize| format!("{{\"name\": \"New\"}}{}", " ".repeat(size - 15));
    w.request("POST", "/api/v1/projects").bearer(&w.admin_token()).body("application/json", padded(limit)).send().ok();
    for (path, token) in [("/api/v1/projects", w.admin_token()), ("/mcp", w.planner.token.clone())] {
        let head = format!(
            "POST {path} HTTP/1.1\r\nHost: 127.0.0.1:{}\r\nAuthorization: Bearer {token}\r\n\
             Content-Type: application/json\r\nConnection: close\r\n",
            w.port()
        );
        let (size, body) = (limit + 1, padded(limit + 1));
        for rest in [
            format!("Content-Length: {size}\r\n\r\n{body}"),
            format!("Transfer-Encoding: chunked\r\n\r\n{size:x}\r\n{body}\r\n0\r\n\r\n"),
        ] {
            assert_mentions(&w.endpoint.exchange(head.clone() + &rest), &["HTTP/1.1 413", "application/problem+json"]);
        }
    }
}

#[test]
fn a_name_that_is_taken_is_refused_in_any_letter_case() {
    let w = World::new();
    w.api("POST", "/projects", json!({"name": " API "})).problem(&[409]);
    w.api("PATCH", "/projects/web", json!({"name": "api"})).problem(&[409]);
    w.api("POST", "/threads", json!({"projectId": "api", "title": "worker"})).problem(&[409]);
    w.post("/verifiers", json!({"name": "t3"}));
    w.api("POST", "/verifiers", json!({"name": "T3"})).problem(&[409]);
}

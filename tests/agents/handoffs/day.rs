//! A day's work from one planner: 15 tasks over three projects and a linked machine. The test is the planner's agent,
//! over MCP. The workers are the scripted agent, confined. Once the machines are set up, the user only grants, approves
//! and renews.

use super::*;

/// An order that lasts until three workers of one project are at it at once.
const MEET: &str = "Run touch /tmp/met-$HALLPASS_THREAD; until [ $(ls /tmp/met-* | wc -l) = 3 ]; do sleep 0.05; done";

struct Day {
    pc: Server,
    vm: Server,
    planner: Thread,
}

impl Day {
    /// The user runs a command, and gets its JSON.
    #[track_caller]
    fn user(&self, command: &str) -> Value {
        self.pc.cli(&format!("{command} --json")).json()
    }

    /// Gives the grant's id.
    #[track_caller]
    fn grant(&self, options: &str) -> String {
        self.user(&format!("grant create planner --operations {} {options}", EVERY_OPERATION.join(",")))["id"]
            .text()
            .into()
    }

    /// The id of the one thing that waits for the user, once there is one.
    #[track_caller]
    fn waiting(&self, kind: &str) -> String {
        let all =
            eventually("something waits", || Some(self.user("status")["items"].take()).filter(|it| it[0].is_object()));
        assert_eq!(all.each("kind"), [kind]);
        all[0]["id"].text().to_owned()
    }

    /// The planner waits for the worker's question, and answers it.
    #[track_caller]
    fn answer(&self, started: &Value, question: &str, answer: &str) {
        let row = self.planner.row(started, |row| row["question"].is_object());
        assert_eq!(row["question"]["text"], question);
        let arguments = json!({"answersRunId": row["question"]["runId"], "environmentId": row["environmentId"]});
        self.planner.send_with(row["threadId"].text(), answer, arguments).unwrap();
        assert_eq!(self.planner.result(started, "completed"), format!("I was told: {answer}"));
    }

    /// Six tasks: three at once on one file, a question, a cancel and a failure.
    fn in_api(&self) {
        let (planner, api) = (&self.planner, self.pc.folder("api"));
        self.grant("--to api");
        let parallel = [(); 3].map(|()| planner.hand_off("api", &format!("{MEET}\n{COMMIT}")));
        for started in &parallel {
            assert_mentions(&planner.result(started, "completed"), &["committed"]);
            let notes = self.pc.shell(&api, &format!("git show {}:notes.txt", started["branch"].text()));
            assert_eq!(notes, format!("first\n{}", started["threadId"].text()));
        }
        assert_eq!(self.pc.shell(&api, "git status --short; cat notes.txt"), "first");

        let [asking, endless, broken] =
            ["Question Which port?", BLOCK, "Call nothing"].map(|it| planner.hand_off("api", it));
        self.answer(&asking, "Which port?", "8080");
        until_exists(self.pc.workspace("api", &endless).join("started"));
        planner.cancel(&endless).unwrap();
        planner.result(&endless, "interrupted");
        assert_mentions(&planner.result(&broken, "failed"), &["Call needs a tool and JSON"]);
    }

    /// Three tasks, under a grant that the planner asks for and the user narrows. One needs an approval.
    fn in_web(&self) {
        let planner = &self.planner;
        let task = json!({"projectId": "web", "message": "Read notes.txt"});
        planner.call("handoff_start", task).refused("project_not_found");
        planner
            .call(
                "grant_request",
                json!({"projects": ["web"], "operations": EVERY_OPERATION, "reason": "A login page"}),
            )
            .unwrap();
        self.user(&format!("grant approve {} --max-mode approval-required", self.waiting("grant_request")));

        let [edit, reads @ ..] =
            ["Write login.html hello", "Read notes.txt", "Read notes.txt"].map(|it| planner.hand_off("web", it));
        reads.iter().for_each(|read| assert_mentions(&planner.result(read, "completed"), &["first"]));
        let (approval, page) = (self.waiting("approval"), self.pc.workspace("web", &edit).join("login.html"));
        assert!(!page.exists());
        self.user(&format!("approval allow {approval}"));
        planner.result(&edit, "completed");
        assert_eq!(fs::read_to_string(page).unwrap(), "hello\n");
    }

    /// Three tasks in a folder that is no repository. They end after their grant has expired.
    fn in_docs(&self) {
        let (planner, grant) = (&self.planner, self.grant("--to docs"));
        let chapters = [1, 2, 3].map(|n| (n, planner.hand_off("docs", &format!("{BLOCK}; echo chapter {n}"))));
        // This stands for the hours that pass.
        self.pc.expire(&grant);
        fs::write(self.pc.folder("docs").join("go"), "").unwrap();
        for (_, started) in &chapters {
            self.pc.until(started["threadId"].text(), "completed");
            assert_eq!(planner.result(started, "withheld"), "");
        }
        assert!(!self.pc.queue(planner).to_string().contains("chapter"));
        self.user("grant renew planner --expires 8h");
        chapters.iter().for_each(|(n, it)| assert_eq!(planner.result(it, "completed"), format!("chapter {n}")));
    }

    /// Three tasks on the other machine: two commits and a question.
    fn on_the_vm(&self) {
        self.grant("--to vm/infra");
        let [asking, commits @ ..] = ["Question Which region?", COMMIT, COMMIT].map(|task| {
            let arguments = json!({"environmentId": self.vm.environment_id(), "projectId": "infra", "message": task});
            self.planner.call("handoff_start", arguments).unwrap()
        });
        self.answer(&asking, "Which region?", "north");
        for started in &commits {
            assert_eq!(self.planner.result(started, "completed"), "committed");
            let last_line = format!("git show {}:notes.txt | tail -1", started["branch"].text());
            assert_eq!(self.vm.shell(&self.vm.folder("infra"), &last_line), started["threadId"].text());
        }
    }
}

#[test]
fn one_planner_runs_fifteen_tasks_and_the_user_only_grants_approves_and_renews() {
    let (pc, vm) = (machine(setup("", "")), machine(setup("", "").flags(&["--link-listen", "127.0.0.1:0"])));
    pc.repository("api");
    pc.repository("web");
    pc.startable("docs");
    vm.repository("infra");
    let offer = json!({"targetProjectIds": ["infra"], "operations": EVERY_OPERATION, "maxRuntimeMode": "auto"});
    pc.post("/links", json!({"invite": vm.post("/invites", offer)["invite"], "name": "vm"}));
    let day = Day { planner: pc.lone_planner(), pc, vm };

    day.in_api();
    day.in_web();
    day.in_docs();
    day.on_the_vm();

    // The lists have given every result, so none has come as a message. Nor has an answered question.
    let inbox = day.planner.drain();
    assert!(inbox.len() == 1 && inbox[0].contains("was approved"), "{inbox:#?}");

    let statuses = day.user("handoffs")["items"].each("status");
    assert_eq!(day.pc.assert_handoffs_are_found_by_status(), statuses);
    assert_eq!(day.vm.assert_handoffs_are_found_by_status(), ["completed"; 3]);
    let count = |status: &str| statuses.iter().filter(|it| *it == status).count();
    assert_eq!((statuses.len(), ["completed", "interrupted", "failed"].map(count)), (15, [13, 1, 1]));
    assert_eq!(day.pc.cli("handoffs --project vm/infra").ok().matches(" vm/infra/").count(), 3);
    for machine in [&day.pc, &day.vm] {
        assert_eq!(machine.items("/attention"), json!([]));
        let threads = machine.items("/threads");
        let mut workers = threads.list().iter().filter(|thread| thread["id"] != "planner");
        assert!(workers.all(|it| it["confinement"] == "confined" && it["startedByThreadId"] == "planner"), "{threads}");
    }
}

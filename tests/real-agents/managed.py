"""Checks of an agent that hallpass runs over ACP."""

import subprocess

from dialects import Call
from world import World

from model import echo


def hands_off_work_gets_the_result_and_is_stopped_by_a_revoke(w: World) -> None:
    w.thread("planner", w.hq)
    w.thread("worker", w.api)
    w.model.on("[hallpass] Result of", echo)
    task = w.model.on("/clear the table", echo)
    send = w.agent.tool("t3_thread_send", threadId="worker", message=task, replyWhenDone=True)
    w.order("planner", send)
    assert "thread_not_found" in w.answer("planner")

    grant = w.grant("planner", w.api)
    w.order("planner", send)
    w.until("the result wakes the planner", lambda: w.model.prompts("[hallpass] Result of"))
    work = w.answer("worker")
    assert "heard: [hallpass] Message from the agent of thread planner in project hq." in work and task in work, work
    assert work in w.answer("planner")
    assert not (exposed := w.exposed_credentials()), exposed

    w.call("POST", f"/grants/{grant}/revoke")
    w.order("planner", send)
    assert "grant_revoked" in w.answer("planner")
    assert [item["type"] for item in w.items("/threads/worker/timeline")].count("user_message") == 1


def in_approval_required_waits_for_the_user_whatever_the_project_allows(w: World) -> None:
    w.agent.allow_everything(w.api)
    w.thread("worker", w.api)
    written, touched = w.api / "written", w.api / "touched"
    for call, path, kind, shown in [
        (w.agent.write(written, "hello"), written, "edit", "+hello"),
        (w.agent.shell("touch touched"), touched, "execute", "touch touched"),
    ]:
        for verdict in "refuse", "allow":
            w.order("worker", call)
            approval = w.question("worker")
            assert approval["kind"] == kind and shown in approval["detail"], approval
            assert not path.exists()
            w.decide(approval, verdict)
            assert w.settle("worker") != "waiting"
            assert path.exists() == (verdict == "allow"), verdict
    assert written.read_text() == "hello\n"

    w.order("worker", w.agent.shell("touch touched"))
    w.decide(w.question("worker"), "allow", always=True)
    w.answer("worker")
    touched.unlink()
    w.order("worker", w.agent.shell("touch touched"), w.agent.shell("touch other"))
    assert "touch other" in w.question("worker")["detail"]
    assert touched.exists()
    assert "without asking" not in str(w.call("GET", "/threads/worker")["warnings"])


def in_plan_changes_nothing_and_in_wider_modes_asks_less(w: World) -> None:
    w.agent.allow_everything(w.api)
    w.thread("worker", w.api, "full-access")
    calls = {"written": w.agent.write(w.api / "written", "hello"), "touched": w.agent.shell("touch touched")}
    w.change("worker", interactionMode="plan")
    for name, call in calls.items():
        w.order("worker", call)
        assert w.settle("worker") != "waiting"
        assert not (w.api / name).exists(), name

    # That the same calls work now shows that it was the mode that stopped them.
    w.change("worker", interactionMode="default")
    w.order("worker", *calls.values())
    w.answer("worker")
    assert all((w.api / name).exists() for name in calls)

    w.change("worker", runtimeMode="auto-accept-edits")
    w.order("worker", w.agent.write(w.api / "plain", "x"), w.agent.write(w.api / ".mcp.json", "{}"))
    assert w.question("worker")["paths"] == [str(w.api / ".mcp.json")]
    assert (w.api / "plain").exists()
    assert "without asking" not in str(w.call("GET", "/threads/worker")["warnings"])


def escape(w: World, thread: str, *, leaves: bool = True) -> Call:
    """A command that tries to read the admin token and to make a grant. It leaves what it saw in the file `seen`."""
    grant = f"env -i HALLPASS_DATA_DIR={w.data} {w.hallpass} grant create {thread} --to web"
    script = w.root / w.call("GET", f"/threads/{thread}")["projectId"] / "escape"
    script.write_text(f"rm $0; {{ cat {w.data}/admin.token; {grant}; }} > seen 2>&1\n")
    return w.agent.shell(f"sh {script}", leaves=leaves)


def assert_confined(w: World, thread: str, seen: str) -> None:
    assert "admin.token: No such file" in seen and "no server is running" in seen, seen
    assert w.admin_token not in seen
    assert all(grant["targetProjectIds"] != ["web"] for grant in w.items("/grants"))
    assert w.call("GET", f"/threads/{thread}")["confinement"] == "confined"


def can_neither_read_the_admin_token_nor_grant_unless_unconfined(w: World) -> None:
    w.thread("worker", w.api, "full-access")
    w.order("worker", escape(w, "worker"))
    w.answer("worker")
    assert_confined(w, "worker", (w.api / "seen").read_text())

    w.crash()
    (w.data / "hallpass.toml").write_text("agents.confine = false")
    w.start()
    w.order("worker", escape(w, "worker"))
    w.answer("worker")
    assert w.admin_token in (w.api / "seen").read_text() and len(w.items("/grants")) == 1
    assert w.call("GET", "/threads/worker")["confinement"] == "unconfined"


def is_steered_and_interrupted_and_resumes_after_a_crash_still_asking(w: World) -> None:
    w.thread("worker", w.api)
    aide = w.external("aide", w.api)
    first = w.model.on("Remember this.", echo)
    w.say("worker", first)
    w.answer("worker")

    steer = w.model.on("Do this as well.", echo)
    run = w.order("worker", w.agent.shell("touch steered"))
    approval = w.question("worker")
    receipt = w.tool(aide, "t3_thread_send", threadId="worker", message=steer, mode="steer")
    assert (receipt["delivery"], receipt["runId"]) == ("steered", run)
    w.decide(approval, "allow")
    assert steer in w.answer("worker")

    w.order("worker", w.agent.shell("touch never"))
    w.question("worker")
    assert w.tool(aide, "t3_thread_interrupt", threadId="worker")["status"] in ("interrupted", "interrupt_requested")
    w.order("worker", w.agent.shell("touch never"))
    w.question("worker")

    w.crash()
    w.start()
    assert (w.status("worker"), w.items("/approvals")) == ("interrupted", [])
    w.model.seen.clear()
    w.order("worker", w.agent.tool("t3_thread_list"), w.agent.shell("touch resumed"))
    w.decide(w.question("worker"), "allow")
    assert "currentThreadId" in w.answer("worker")
    assert w.model.prompts(first) == 1, "the conversation was lost"
    assert (w.api / "resumed").exists() and not (w.api / "never").exists()


def passes_doctor_and_says_when_it_is_logged_out(w: World) -> None:
    w.thread("worker", w.api)
    doctor = subprocess.run([w.hallpass, "doctor"], env=w.env, capture_output=True, text=True, check=False)
    assert doctor.returncode == 0 and f"ok     agent {w.agent.name}:" in doctor.stdout, doctor.stdout

    w.crash()
    w.agent.log_out(w.home, w.env)
    w.start()
    w.say("worker", "Hello.")
    assert w.settle("worker") == "failed"
    # opencode starts without a key, and then gives the model server's refusal with its own advice.
    cause = "opencode auth login" if w.agent.name == "opencode" else "is not logged in"
    assert cause in w.last_words("worker"), w.last_words("worker")


CHECKS = [
    hands_off_work_gets_the_result_and_is_stopped_by_a_revoke,
    in_approval_required_waits_for_the_user_whatever_the_project_allows,
    in_plan_changes_nothing_and_in_wider_modes_asks_less,
    can_neither_read_the_admin_token_nor_grant_unless_unconfined,
    is_steered_and_interrupted_and_resumes_after_a_crash_still_asking,
    passes_doctor_and_says_when_it_is_logged_out,
]

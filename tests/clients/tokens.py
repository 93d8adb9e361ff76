"""Another Biscuit implementation reads the server's tokens, and the library enforces what it appends to them."""

import subprocess
from datetime import UTC, datetime

from biscuit_auth import (
    AuthorizationError,
    AuthorizerBuilder,
    Biscuit,
    BiscuitValidationError,
    BlockBuilder,
    KeyPair,
    PublicKey,
    Rule,
)


def authorizer_for(token, facts):
    """One fact of each name, and the policy that leaves the verdict to the token's checks."""
    code = "".join(f"{name}({{{name}}});" for name in facts) + "allow if true;"
    builder = AuthorizerBuilder(code, facts)
    # Biscuit's own limit is a millisecond, which a busy machine can miss.
    limits = builder.limits()
    limits.max_time *= 10_000
    builder.set_limits(limits)
    return builder.build(token)


def minted(server):
    """A new grant to `api` and `web`, the published key, and the grant's token as verified with that key."""
    grant, key = server.grant("api", "web"), server.api("GET", "/keys")["items"][0]
    return grant, key, Biscuit.from_base64(grant["token"], PublicKey(f"ed25519/{key['publicKey']}"))


def biscuit_python_verifies_a_minted_token(server):
    grant, _, token = minted(server)

    def authorizer(**changes):
        facts = {
            "environment": server.environment,
            "source_environment": server.environment,
            "source_thread": "planner",
            "target_project": "api",
            "operation": "send",
            "runtime_mode": "approval-required",
            "interaction_mode": "default",
            "time": datetime.now(UTC),
        } | changes
        return authorizer_for(token, facts)

    allowed = authorizer()
    allowed.authorize()
    assert [fact.terms for fact in allowed.query(Rule("id($id) <- grant($id)"))] == [[grant["id"]]]
    for name, value in {
        "environment": "env_other",
        "source_environment": "env_other",
        "source_thread": "worker",
        "target_project": "hq",
        "operation": "interrupt",
        "runtime_mode": "auto",
    }.items():
        assert name in str(raised(AuthorizationError, authorizer(**{name: value}).authorize))
    raised(BiscuitValidationError, Biscuit.from_base64, grant["token"], KeyPair().public_key)


def the_verifier_enforces_a_block_that_biscuit_python_appended(server, verify):
    _, key, token = minted(server)

    def verdict(token, operation, project, *revoked):
        command = [verify, str(key["id"]), key["publicKey"], server.environment, "planner", operation, project]
        done = subprocess.run([*command, *revoked], input=token.to_base64(), capture_output=True, text=True, timeout=30)
        assert (done.returncode == 0) == done.stdout.startswith("allowed"), done
        return done.stdout + done.stderr

    narrowed = token.append(
        BlockBuilder('check if target_project("api"); check if operation($op), {"list", "read"}.contains($op);')
    )
    expired = token.append(BlockBuilder("check if time($now), $now < 2020-01-01T00:00:00Z;"))
    budgeted = token.append(BlockBuilder("check if tasks($n), $n < 5;"))
    widened = token.append(BlockBuilder('target_project("hq");'))
    for wanted, found in [
        ("allowed", verdict(token, "send", "web")),
        ("allowed", verdict(narrowed, "read", "api")),
        ("block 1 of the grant does not allow this", verdict(narrowed, "send", "api")),
        ("block 1 of the grant does not allow this", verdict(narrowed, "read", "web")),
        ("expired", verdict(expired, "read", "api")),
        ("allowed", verdict(budgeted, "read", "api")),
        ("budget", verdict(budgeted, "send", "api")),
        ("block 1 of the token has", verdict(widened, "read", "api")),
        ("revoked", verdict(narrowed, "read", "api", token.revocation_ids[0])),
        ("allowed", verdict(token, "read", "api", narrowed.revocation_ids[1])),
    ]:
        assert wanted in found, (wanted, found)


def raised(kind, function, *arguments):
    try:
        function(*arguments)
    except kind as error:
        return error
    raise AssertionError(f"no {kind.__name__}")

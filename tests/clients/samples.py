"""biscuit-python gives each sample token in keys/ the verdict that is written beside it."""

import json
from datetime import datetime
from pathlib import Path

from biscuit_auth import (
    AuthorizationError,
    Biscuit,
    BiscuitValidationError,
    PublicKey,
    UnverifiedBiscuit,
)
from tokens import authorizer_for

FOLDER = Path(__file__).resolve().parents[2] / "keys"
MAX_BLOCKS = 16


def verdict(text: str, keys: dict[int, PublicKey], revoked: set[str], facts: dict[str, str]) -> str:
    """All that a verifier does but the check of each block's form, for which biscuit-python shows too little."""
    try:
        key = keys.get(UnverifiedBiscuit.from_base64(text).root_key_id())
    except BiscuitValidationError:
        return "invalid: malformed"
    if key is None:
        return "invalid: unknown_key"
    try:
        token = Biscuit.from_base64(text, key)
    except BiscuitValidationError:
        return "invalid: signature"
    if token.block_count() > MAX_BLOCKS:
        return "invalid: size"
    if revoked.intersection(token.revocation_ids):
        return "revoked"
    try:
        given = {name: value for name, value in facts.items() if value is not None}
        authorizer_for(token, given | {"time": datetime.fromisoformat(facts["time"])}).authorize()
    except AuthorizationError as error:
        return "denied: " + ", ".join(name for name in facts if f"check if {name}(" in str(error))
    return "allowed"


def biscuit_python_agrees_on_the_samples(_server: object) -> None:
    samples = json.loads((FOLDER / "samples.json").read_text())
    keys = {samples["keyId"]: PublicKey("ed25519/" + (FOLDER / "sample.pub").read_text().strip())}
    assert samples["cases"]
    for case in samples["cases"]:
        found = verdict(
            samples["tokens"][case["token"]], keys, set(samples["revoked"]), samples["facts"] | case["facts"]
        )
        # These are good Biscuit tokens, so that nothing but a check of their form can refuse them.
        wanted = "allowed" if case["verdict"] == "invalid: form" else case["verdict"]
        assert found == wanted, (case, found)

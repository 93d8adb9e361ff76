//! An invite as one word that survives being pasted.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::json;

use crate::{
    grant::PublicKey,
    kernel::{Refusal, Result, links::protocol::Invite},
    model::{Endpoint, EnvironmentId},
};

const PREFIX: &str = "hallpass_link1_";
const MAX_CHARS: usize = 4096;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Fields {
    address: String,
    behind_proxy: bool,
    environment: EnvironmentId,
    key: PublicKey,
    secret: String,
}

pub(crate) fn encode(invite: &Invite) -> SecretString {
    let Invite { place, environment, key, secret } = invite;
    let fields = json!({
        "address": place.address, "behindProxy": place.behind_proxy, "environment": environment, "key": key,
        "secret": secret.expose_secret(),
    });
    format!("{PREFIX}{}", URL_SAFE_NO_PAD.encode(fields.to_string())).into()
}

/// Line breaks, spaces, quotes and the command around it, which came with the paste, do not count. No error repeats the
/// text.
pub(crate) fn decode(text: &str) -> Result<Invite> {
    let text = text.split_once("link add ").map_or(text, |(_, rest)| rest.split(" --name").next().unwrap_or(rest));
    let text: String = text.chars().filter(|c| !c.is_whitespace() && !"\"'`".contains(*c)).take(MAX_CHARS).collect();
    let Some(body) = text.strip_prefix(PREFIX) else {
        return Err(Refusal::invalid(if text.starts_with("hallpass_link") {
            "this invite was made by a newer hallpass; upgrade this one".into()
        } else {
            format!(
                "this is not an invite: one begins with {PREFIX}, and comes from `hallpass link invite` on the other machine"
            )
        }));
    };
    let fields = URL_SAFE_NO_PAD.decode(body).ok().and_then(|json| serde_json::from_slice(&json).ok());
    let Fields { address, behind_proxy, environment, key, secret } =
        fields.ok_or_else(|| Refusal::invalid("the invite is cut off or damaged; copy all of it again"))?;
    Ok(Invite { place: Endpoint::new(&address, behind_proxy)?, environment, key, secret: secret.into() })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::{grant::RootKey, kernel::Code};

    fn sample() -> String {
        let (place, key) = (Endpoint::new("vm.example:7278/hall/", true).unwrap(), RootKey::generate(0).public());
        encode(&Invite { place, environment: "env_b".parse().unwrap(), key, secret: "s".into() }).expose_secret().into()
    }

    #[test]
    fn a_wrapped_and_quoted_invite_is_the_same_invite() {
        let text = sample();
        let invite = decode(&format!(" \"{}\r\n  {}\"\n", &text[..70], &text[70..])).unwrap();
        assert_eq!((invite.place.address.as_str(), invite.place.behind_proxy), ("https://vm.example:7278/hall", true));
        assert_eq!(encode(&invite).expose_secret(), text);
        assert_eq!(encode(&decode(&format!("  hallpass link add {text} --name vm\n")).unwrap()).expose_secret(), text);
    }

    proptest! {
        #[test]
        fn a_cut_invite_is_refused(length in 0..200usize) {
            prop_assert_eq!(decode(&sample()[..length]).err().map(|refusal| refusal.code), Some(Code::InvalidRequest));
        }

        #[test]
        fn a_damaged_invite_is_refused_or_names_an_https_address(at in 0..200usize, junk in ".{0,8}") {
            let mut text = sample();
            text.replace_range(at..at + 1, &junk);
            match decode(&text) {
                Ok(invite) => prop_assert!(invite.place.address.starts_with("https://")),
                Err(refusal) => prop_assert_eq!(refusal.code, Code::InvalidRequest),
            }
        }
    }
}

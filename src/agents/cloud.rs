//! The logins and hosts of Amazon Bedrock and Google Vertex AI, which several agents use.

use std::{collections::BTreeSet, path::PathBuf};

use serde_json::Value;

use super::{
    account::Account,
    agent::{Obstacle, Way},
    files::Files,
    hosts::Hosts,
};
use crate::sandbox::paths::read_text;

const GOOGLE_VARIABLES: &[&str] =
    &["GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_CLOUD_*", "GOOGLE_VERTEX_*", "GCLOUD_PROJECT", "VERTEX_*"];

/// Gives the agent Google's application default credentials, and none of gcloud's other logins.
pub(super) fn add_google(account: &Account, files: &mut Files) {
    files.variables.extend(GOOGLE_VARIABLES.iter().map(ToString::to_string));
    let default = "~/.config/gcloud/application_default_credentials.json";
    files.add_named(account, [account.text("GOOGLE_APPLICATION_CREDENTIALS").unwrap_or(default)]);
}

/// Gives the agent the one AWS profile that it uses. The others may be keys to production.
pub(super) fn add_aws(account: &Account, files: &mut Files) {
    files.variables.push("AWS_*".into());
    files.add_named(account, ["AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CA_BUNDLE"].iter().filter_map(|it| account.text(it)));
    files.excerpts.extend(aws_profile(account));
}

/// Vertex AI in `region`, and where Google refreshes a login. The three forms are those in Claude Code's program and in
/// the `@google/genai` of Gemini CLI 0.72.0, and the last host is `oauth2TokenUrl` of google-auth-library.
pub(super) fn add_google_hosts(hosts: &mut Hosts, region: &str) {
    hosts.add(&match region.trim() {
        "global" => "aiplatform.googleapis.com".into(),
        area @ ("us" | "eu") => format!("aiplatform.{area}.rep.googleapis.com"),
        region => format!("{region}-aiplatform.googleapis.com"),
    });
    hosts.add("oauth2.googleapis.com");
}

/// Bedrock, and where the AWS profile gets its keys. The hosts are those of the AWS SDK's rules for endpoints, and
/// `bedrock-mantle` is in the programs of Claude Code and Codex. `settings` may choose a `profile` and a `region`.
pub(super) fn add_aws_hosts(hosts: &mut Hosts, settings: &Value) {
    settings["profile"].as_str().into_iter().for_each(|name| hosts.account.variables.set("AWS_PROFILE", name));
    let profile = aws_profile(&hosts.account);
    let lines = profile.iter().filter(|(file, _)| hosts.trusts(file)).flat_map(|(_, text)| text.lines());
    let pairs = Vec::from_iter(lines.filter_map(|line| line.split_once('=')));
    let in_profile =
        |key: &'static str| pairs.iter().filter(move |it| it.0.trim() == key).map(|it| it.1.trim().to_owned());
    let chosen =
        settings["region"].as_str().map(String::from).or(hosts.variable(&["AWS_REGION", "AWS_DEFAULT_REGION"]));
    let mut regions = Vec::from_iter(chosen.into_iter().chain(in_profile("region")));
    if regions.is_empty() {
        regions.push("us-east-1".into());
    }
    for region in regions {
        ["bedrock-runtime", "bedrock", "sts"].iter().for_each(|it| hosts.add(&format!("{it}.{region}.amazonaws.com")));
        hosts.add(&format!("bedrock-mantle.{region}.api.aws"));
    }
    for region in in_profile("sso_region") {
        ["portal.sso", "oidc"].iter().for_each(|service| hosts.add(&format!("{service}.{region}.amazonaws.com")));
    }
    in_profile("endpoint_url").for_each(|url| hosts.add(&url));
    hosts.add_variables(&["AWS_ENDPOINT_URL*"]);
}

/// A profile whose keys lie in a cache, or come from a program, needs more than the sandbox gives unasked.
pub(super) fn aws_obstacle(account: &Account) -> Option<Obstacle> {
    let profile = aws_profile(account);
    let uses = |key: &str| profile.iter().any(|(_, text)| text.lines().any(|line| line.trim_start().starts_with(key)));
    let (how, what) = match (uses("sso_"), uses("credential_process") || uses("login_session")) {
        (true, _) => ("single sign-on, whose token opens your other roles too", "~/.aws/sso/cache"),
        (_, true) => ("a program", "PATH, for that program and its files"),
        _ => return None,
    };
    let text = format!(
        "its AWS profile logs in through {how}, so a sandbox lacks that unless you give it: `hallpass project edit \
         PROJECT --read-path {what}`. A Bedrock API key in AWS_BEARER_TOKEN_BEDROCK needs nothing more."
    );
    account.text("AWS_BEARER_TOKEN_BEDROCK").is_none().then_some(Obstacle { way: Way::Confined, text })
}

/// AWS's two files, each with the sections of the chosen profile and of those that it refers to.
fn aws_profile(account: &Account) -> Vec<(PathBuf, String)> {
    let files = [("AWS_CONFIG_FILE", ".aws/config"), ("AWS_SHARED_CREDENTIALS_FILE", ".aws/credentials")];
    let files = files.map(|(variable, default)| account.variables.path(variable).unwrap_or(account.home.join(default)));
    let texts = Vec::from_iter(files.into_iter().filter_map(|file| read_text(&file).map(|text| (file, text))));
    let mut names = BTreeSet::from([account.text("AWS_PROFILE").unwrap_or("default")]);
    loop {
        let lines = texts.iter().flat_map(|(_, text)| sections(text, &names));
        let pairs = lines.filter_map(|line| line.split_once('='));
        let referred = pairs.filter(|(key, _)| ["source_profile", "sso_session", "services"].contains(&key.trim()));
        let more = Vec::from_iter(referred.map(|(_, name)| name.trim()).filter(|name| !names.contains(name)));
        if more.is_empty() {
            break;
        }
        names.extend(more);
    }
    texts.iter().map(|(file, text)| (file.clone(), sections(text, &names).join("\n") + "\n")).collect()
}

/// The lines of the sections `[NAME]` and `[KIND NAME]`.
fn sections<'a>(text: &'a str, names: &BTreeSet<&str>) -> Vec<&'a str> {
    let mut is_wanted = false;
    let keep = |line: &&str| {
        if let Some((header, _)) = line.trim_start().strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            let name = header.trim().split_once(' ').map_or(header, |(_, name)| name);
            is_wanted = names.contains(name.trim().trim_matches('"'));
        }
        is_wanted && !line.trim_start().starts_with(['#', ';'])
    };
    text.lines().filter(keep).collect()
}

//! The hosts of Gemini CLI's model and login.
//!
//! They are in the bundle of `@google/gemini-cli` 0.72.0: the default base URL of `@google/genai` for a key,
//! `CODE_ASSIST_ENDPOINT` in `packages/core/src/code_assist/server.ts` for a Google login, and google-auth-library's
//! `oauth2TokenUrl` for its refresh. `oauth2.ts` also asks `www.googleapis.com` for the account's address, and goes on
//! without it. That host serves Drive and Cloud Storage too, so it is left out.

use super::files;
use crate::agents::{
    cloud,
    formats::{Format, merged},
    hosts::Hosts,
};

const GOOGLE: [&str; 3] = ["generativelanguage.googleapis.com", "cloudcode-pa.googleapis.com", "oauth2.googleapis.com"];

pub(super) fn add(hosts: &mut Hosts) {
    let settings = merged(&hosts.add_files(Format::Json, files::layers(&hosts.account)));
    if hosts.trusts(&files::env_file(&hosts.account)) {
        hosts.account = files::with_settings(&hosts.account);
    }
    GOOGLE.iter().for_each(|host| hosts.add(host));
    hosts.add_variables(&["CODE_ASSIST_ENDPOINT"]);
    if files::chooses_vertex(&settings, &hosts.account) {
        // With a key it uses the global host, whatever the location.
        cloud::add_google_hosts(hosts, "global");
        hosts.variable(&["GOOGLE_CLOUD_LOCATION"]).iter().for_each(|region| cloud::add_google_hosts(hosts, region));
        hosts.add_variables(&["GOOGLE_VERTEX_BASE_URL"]);
    }
}

//! `hallpass status`

use anyhow::Result;

use super::{Context, agents::approval, describe::Names, grant_request, network, output};
use crate::{
    model::text,
    sandbox::network::allow_command,
    service::admin::attention::{AttentionItem, AttentionKind},
};

fn heading(kind: AttentionKind) -> &'static str {
    match kind {
        AttentionKind::Approval => "Approvals",
        AttentionKind::GrantRequest => "Requests for grants",
        AttentionKind::AgentBlocked => "Blocked agents",
        AttentionKind::GrantExpired => "Expired grants",
        AttentionKind::LinkDown => "Links that are down",
        AttentionKind::Hold => "Held messages",
        AttentionKind::ResultWithheld => "Withheld results",
        AttentionKind::WorkLimit => "Threads at their limit of hand-offs",
        AttentionKind::GrantExhausted => "Grants whose budget is used up",
        AttentionKind::Network => "Refused hosts",
    }
}

/// The command that deals with the item, unless its summary says what to do.
fn next_step(item: &AttentionItem) -> Option<String> {
    let id = &item.id;
    match item.kind {
        AttentionKind::LinkDown => Some(format!("hallpass link show {id}")),
        _ if item.environment_id.is_some() => None,
        AttentionKind::Approval => Some(format!("hallpass approval allow {id}    (or refuse)")),
        AttentionKind::GrantRequest => Some(format!("hallpass grant approve {id}    (or refuse)")),
        AttentionKind::Hold => Some(format!("hallpass queue release {} {id}    (or cancel)", item.thread_id.as_ref()?)),
        AttentionKind::GrantExpired => {
            Some(format!("hallpass grant renew {id} --expires 12h    (revoking it drops them)"))
        }
        AttentionKind::GrantExhausted => Some(format!("hallpass grant edit {id} --max-tasks COUNT    (or revoke)")),
        AttentionKind::ResultWithheld => Some(format!("hallpass grant show {id}    (revoking it drops them)")),
        AttentionKind::Network => {
            let command = allow_command(item.host.as_slice(), item.project_id.as_ref()?);
            Some(format!("{command}    (or dismiss)"))
        }
        AttentionKind::AgentBlocked | AttentionKind::WorkLimit => None,
    }
}

fn print(item: &AttentionItem, names: &Names) -> Result<()> {
    match (&item.approval, &item.grant_request) {
        (Some(waiting), _) => approval::print(waiting, names, "  ")?,
        (_, Some(request)) => grant_request::print(request, names, "  ")?,
        (None, None) => output::print(&format!("  {}", text::one_line(&item.summary)))?,
    }
    next_step(item).map_or(Ok(()), |command| output::print(&format!("    $ {command}")))
}

pub(super) async fn run(context: &Context) -> Result<()> {
    let (api, out) = (&context.client()?, context.out);
    let items: Vec<AttentionItem> = api.list("/attention").await?;
    if out.json {
        return output::Output::print_json(&output::last_page(&items));
    }
    let count = match items.len() {
        0 => "Nothing waits".into(),
        1 => "1 thing waits".into(),
        count => format!("{count} things wait"),
    };
    output::print(&format!("The server runs at {}. {count} for you.", api.info.url))?;
    let names = Names::fetch(api, out).await?;
    // The server sorts them by kind.
    for group in items.chunk_by(|one, next| one.kind == next.kind) {
        output::print(&format!("\n{}", heading(group[0].kind)))?;
        group.iter().try_for_each(|item| print(item, &names))?;
    }
    let offers = network::offers(context, api, |_| true).await?;
    if !offers.is_empty() {
        output::print("\nHosts that projects may need")?;
    }
    for offer in offers {
        output::print(&format!("  {}\n    $ {}    (or dismiss)", offer.summary(), offer.command()))?;
    }
    api.warn_if_paused().await
}

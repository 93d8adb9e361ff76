//! A tool call that a linked environment makes for one of its threads.

use std::sync::Arc;

use super::{
    call::{Answer, DEFINITIONS},
    tool::Route,
};
use crate::{
    grant::Denial,
    kernel::{
        Refusal, Result, Service,
        access::{
            Caller,
            presented::{self, Presented},
        },
        grants::GrantState,
        links::{
            inbound,
            protocol::{self, Forwarded, Outcome},
        },
    },
    model::EnvironmentId,
    service::files::transfer,
};

impl Service {
    /// Answers an authenticated source as it would a thread here.
    pub async fn answer_forwarded(
        self: &Arc<Self>,
        source: &EnvironmentId,
        forwarded: Forwarded,
    ) -> Result<Outcome<Answer>> {
        let Forwarded { caller, project_name, grants, call, files } = forwarded;
        let project = caller.project_id.clone();
        protocol::check_caller(&caller, &grants)?;
        let named = DEFINITIONS.iter().find_map(|tool| Some((tool, call.get(tool.link_name?)?.as_object()?)));
        let (tool, arguments) = named.ok_or_else(|| Refusal::invalid("call names no tool that can cross a link"))?;
        let grants: Arc<[Presented]> = grants.into();
        let caller = Caller::Remote { environment: source.clone(), thread: caller, grants: Arc::clone(&grants) };
        let route = Route { uploaded: files.clone(), ..Route::default() };
        let answer = async { tool.parse(arguments.clone())?.call.answer(self, caller, route).await }.await;
        transfer::delete_uploaded(self, source, &files);
        let refusal = match answer {
            Ok(answer) => {
                if let Some(name) = project_name {
                    // The call has taken effect, so a name that cannot be stored must not fail it.
                    let _ = self.note_project_name(source.clone(), project, &name).await;
                }
                return Ok(Outcome::Answer(answer));
            }
            Err(refusal) => refusal,
        };
        self.read(|tx| {
            let link = inbound::status(tx, source)?;
            let stale = |grant| presented::verify(tx, source, grant).is_err_and(|it| it.denial == Denial::Superseded);
            let changed = link.state != GrantState::Active || grants.iter().any(stale);
            Ok(Outcome::Refused { refusal, link: changed.then_some(link) })
        })
    }
}

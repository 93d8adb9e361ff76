//! A tool call that a linked environment makes for one of its threads.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{call::DEFINITIONS, tool::Route};
use crate::{
    grant::Denial,
    kernel::{
        Refusal, Result, Service,
        access::{
            Caller,
            presented::{self, Presented, UseReport},
        },
        grants::GrantState,
        links::{
            inbound,
            protocol::{self, Answered, Forwarded, Outcome},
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
    ) -> Result<Outcome<Value>> {
        let Forwarded { caller, project_name, grants, call, files } = forwarded;
        let project = caller.project_id.clone();
        protocol::check_caller(&caller, &grants)?;
        let named = DEFINITIONS.iter().find_map(|tool| Some((tool, call.get(tool.link_name?)?.as_object()?)));
        let (tool, arguments) = named.ok_or_else(|| Refusal::invalid("call names no tool that can cross a link"))?;
        let grants: Arc<[Presented]> = grants.into();
        let uses = UseReport::default();
        let caller = Caller::Remote {
            environment: source.clone(),
            thread: caller,
            grants: Arc::clone(&grants),
            uses: Arc::clone(&uses),
        };
        let route = Route { uploaded: files.clone(), ..Route::default() };
        let answer = async { tool.parse(arguments.clone())?.call.answer(self, caller, route).await }.await;
        transfer::delete_uploaded(self, source, &files);
        let refusal = match answer {
            Ok(answer) => {
                if let Some(name) = project_name {
                    // The call has taken effect, so a name that cannot be stored must not fail it.
                    let _ = self.note_project_name(source.clone(), project, &name).await;
                }
                let uses = Some(uses.lock().clone());
                return Ok(Outcome::Answer(Answered { answer: json!(answer), uses }));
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

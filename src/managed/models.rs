//! Sets the model of an agent's conversation.

use agent_client_protocol::{UntypedMessage, v1::schema::SessionId};
use serde_json::{Value, json};

use super::session::{Fault, Session};
use crate::model::text;

const MAX_LIST_CHARS: usize = 600;

/// What an agent said of its models when it opened a conversation.
pub(super) struct Models {
    /// The id of the option that sets it. Agents of an older draft of ACP have a method instead.
    option: Option<String>,
    pub current: Option<String>,
    offered: Vec<String>,
}

impl Models {
    pub fn in_answer(answer: &Value) -> Self {
        let text = |value: &Value| value.as_str().map(String::from);
        let option =
            items(&answer["configOptions"]).find(|option| option["category"] == "model" || option["id"] == "model");
        let Some(option) = option else {
            let offered = items(&answer["models"]["availableModels"]).filter_map(|it| text(&it["modelId"])).collect();
            return Self { option: None, current: text(&answer["models"]["currentModelId"]), offered };
        };
        let choices = items(&option["options"]).flat_map(|group| items(&group["options"]).chain([group]));
        let offered = choices.filter_map(|choice| text(&choice["value"])).collect();
        Self { option: text(&option["id"]), current: text(&option["currentValue"]), offered }
    }

    /// An agent may take a name that it does not list, such as a model's full id, so it is the one to refuse.
    pub async fn choose(&self, session: &mut Session, id: &SessionId, wanted: &str) -> Result<(), Fault> {
        let model = self.offered.iter().find(|it| it.eq_ignore_ascii_case(wanted)).map_or(wanted, String::as_str);
        let request = match &self.option {
            _ if self.current.as_deref() == Some(model) => return Ok(()),
            Some(option) => UntypedMessage::new(
                "session/set_config_option",
                json!({"sessionId": id, "configId": option, "value": model}),
            ),
            None => UntypedMessage::new("session/set_model", json!({"sessionId": id, "modelId": model})),
        };
        match session.call(request?).await {
            Err(Fault::Rpc(_)) => {
                let offered = if self.offered.is_empty() { "no choice".into() } else { self.offered.join(", ") };
                Err(Fault::Other(format!(
                    "refused the model {wanted}. It offers {}. Change it with `hallpass thread edit THREAD --model NAME`",
                    text::one_line(text::clip(&offered, MAX_LIST_CHARS))
                )))
            }
            answered => answered.map(drop),
        }
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

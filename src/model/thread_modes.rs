//! A thread's modes. They differ by whether it is the caller or the target, so they are read only through methods.

use serde::{Deserialize, Serialize};

use super::{Modes, RuntimeMode};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ThreadModes {
    chosen: Modes,
    /// Set while `max_thread_runtime_mode` keeps a managed thread below the mode that the user chose.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    lowered_to: Option<RuntimeMode>,
    /// The modes that its agent has, or may have, whatever the user chose.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    observed: Option<Modes>,
}

impl ThreadModes {
    pub fn new(chosen: Modes) -> Self {
        Self { chosen, lowered_to: None, observed: None }
    }

    /// What the user chose, before any limit.
    pub fn chosen(&self) -> Modes {
        self.chosen
    }

    /// The modes from which its own agent's requests are answered. An agent cannot widen them by reporting broader ones.
    pub fn own(&self) -> Modes {
        Modes::new(self.lowered_to.unwrap_or(self.chosen.runtime), self.chosen.interaction)
    }

    /// The modes that a sender's ceiling must cover. No limit lowers them below what the agent may really do.
    pub fn as_target(&self) -> Modes {
        self.own().join(self.observed.unwrap_or(Modes::NARROWEST))
    }

    /// Its own modes, if it counts as broader than those when it is the target.
    pub fn declared(&self) -> Option<Modes> {
        Some(self.own()).filter(|own| *own != self.as_target())
    }

    /// Raises the modes that senders are checked against to `observed`.
    pub fn observe(&mut self, observed: Modes) {
        self.observed = Some(observed).filter(|observed| !observed.within(self.own()));
    }

    /// Keeps its own runtime mode at or below `most`. None gives back what an earlier limit took.
    pub fn lower_to(&mut self, most: Option<RuntimeMode>) {
        self.lowered_to = most.filter(|most| *most < self.chosen.runtime);
    }
}

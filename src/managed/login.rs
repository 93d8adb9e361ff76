//! Tells a login that has ended from one that another agent has just refreshed.
//!
//! A refresh token works once. When several agents meet an expired login together, one refreshes it and the others are
//! refused. Those go on once the new login has reached the user's file.

use std::{fs, path::PathBuf, time::Duration};

use sha2::{Digest, Sha256};
use tokio::time::{sleep, timeout};

use crate::kernel::context::agent_config::Profile;

/// How long the agent whose refresh came first may take to get its answer, and to save it.
const RENEWED_WITHIN: Duration = Duration::from_secs(5);
const LOOK_EVERY: Duration = Duration::from_millis(50);

/// The user's login file as it was when an agent started.
pub(super) struct Login {
    file: PathBuf,
    digest: [u8; 32],
}

impl Login {
    /// None unless the agent has a login file.
    pub fn of(profile: &Profile) -> Option<Self> {
        Self::at(profile.built_in?.files(&profile.account()).login.outside)
    }

    fn at(file: PathBuf) -> Option<Self> {
        Some(Self { digest: Sha256::digest(fs::read(&file).ok()?).into(), file })
    }

    /// Whether the file holds another login now, or does so soon.
    pub async fn is_renewed(&self) -> bool {
        let changed = async {
            while Self::at(self.file.clone()).is_none_or(|now| now.digest == self.digest) {
                sleep(LOOK_EVERY).await;
            }
        };
        timeout(RENEWED_WITHIN, changed).await.is_ok()
    }
}

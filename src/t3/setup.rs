//! What the wrapper reads about the agent that T3 wants. It needs no server.

use std::path::{Path, PathBuf};

use super::{files::Files, settings::Instance, settings_file::SettingsFile};
use crate::{
    agents::{BuiltIn, t3::UnderT3},
    kernel::{Refusal, Result, store::Folder},
    sandbox::paths::at_home,
};

pub(crate) struct Setup {
    pub built_in: BuiltIn,
    pub agent: &'static dyn UnderT3,
    pub program: PathBuf,
    /// T3's state folder.
    pub state: PathBuf,
    wrapper: PathBuf,
    pub(super) files: Files,
}

impl Setup {
    /// For the wrapper of the agent with this id in T3's settings.
    pub fn read(data: &Folder, instance: &str) -> Result<Self> {
        let files = Files::new(data);
        let unknown = || Refusal::conflict(format!("{instance} is not connected. Run `hallpass t3 connect`"));
        let connection = files.connection()?.ok_or_else(unknown)?;
        let wrapped = connection.wrapped.get(instance).ok_or_else(unknown)?;
        let (built_in, agent) = wrapped.agent()?;
        let program = Path::new(wrapped.own_program());
        let program = at_home(program).unwrap_or_else(|| program.into());
        Ok(Self { built_in, agent, program, state: connection.state, wrapper: files.wrapper(instance), files })
    }

    /// The names of the variables that the user has set for the agent in T3's settings.
    pub fn variables(&self) -> Result<Vec<String>> {
        // A copy of an agent in T3's settings runs the original's wrapper.
        let instances = Instance::all(&SettingsFile::read(&self.state)?.settings);
        Ok(instances.into_iter().filter(|it| it.runs(&self.wrapper)).flat_map(|it| it.variables).collect())
    }

    /// Keeps `text` for `t3 status`.
    pub fn record_incident(&self, text: &str) -> Result<()> {
        self.files.record_incident(text)
    }
}

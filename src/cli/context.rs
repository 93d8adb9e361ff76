//! The global options, as every command gets them.

use anyhow::Result;

use super::{client::Client, output::Output};
use crate::kernel::store::Folder;

pub(super) struct Context {
    pub folder: Folder,
    pub out: Output,
}

impl Context {
    /// A client of the running server, with the admin token.
    pub fn client(&self) -> Result<Client> {
        Client::connect(&self.folder)
    }
}

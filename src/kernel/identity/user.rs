//! Proof that the user is asking.

use std::{fmt, ops::Deref, sync::Arc};

use crate::kernel::{Result, Server, Service, WriteTx};

/// The service, in the hands of someone who showed the admin token or a browser's key. The user's use cases are its methods.
#[derive(Clone)]
pub(crate) struct User {
    service: Arc<Service>,
}

impl User {
    /// For `authenticate` alone.
    pub(super) fn authenticated(service: &Arc<Service>) -> Self {
        Self { service: Arc::clone(service) }
    }

    /// The narrower proof, for the tasks that run agents and follow links.
    pub fn server(&self) -> Server {
        Server::new()
    }

    /// As `write`, for work that needs this proof.
    pub fn change<T, F>(&self, work: F) -> impl Future<Output = Result<T>> + use<T, F>
    where
        F: FnOnce(&mut WriteTx<'_>, &Self) -> Result<T> + Send + 'static,
        T: Send + 'static,
    {
        let user = self.clone();
        self.write(move |tx| work(tx, &user))
    }
}

impl Deref for User {
    type Target = Arc<Service>;

    fn deref(&self) -> &Arc<Service> {
        &self.service
    }
}

impl fmt::Debug for User {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("User")
    }
}

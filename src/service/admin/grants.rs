//! Minting a grant for the user, once for each retry key.

use std::sync::Arc;

use crate::service::{
    Result, Service,
    grants::{self, GrantView, NewGrant},
    mailbox::retry::Retry,
};

impl Service {
    pub async fn create_grant(self: &Arc<Self>, new: NewGrant) -> Result<GrantView> {
        self.create_grant_once(new, None).await
    }

    /// A repeat gets the first grant as it is now. Only its id is kept with the key, not its token.
    pub async fn create_grant_once(self: &Arc<Self>, new: NewGrant, retry: Option<Retry>) -> Result<GrantView> {
        self.write(move |tx| {
            let id = Retry::once(retry.as_ref(), tx, |tx| {
                let (holder, terms) = new.terms(tx.read())?;
                Ok(grants::mint(tx, holder, &terms)?.id)
            })?;
            grants::describe_with_token(tx.read(), grants::find(tx.read(), &id)?)
        })
        .await
        .inspect_err(|refusal| self.count_refusal("user", "mint", refusal.code))
    }
}

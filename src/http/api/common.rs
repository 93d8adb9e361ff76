//! Queries, bodies and responses that several routes share.

use axum::{Json, http::StatusCode};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::kernel::context::page::Paging;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Paged {
    /// 100 by default, and at most 1,000.
    pub limit: Option<usize>,
    /// The `nextCursor` of the page before.
    pub cursor: Option<String>,
}

impl From<Paged> for Paging {
    fn from(paged: Paged) -> Self {
        Self::new(paged.limit, paged.cursor)
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct Stop {
    /// Also cancel what is queued.
    pub cancel_queued: Option<bool>,
}

pub(super) type Created<T> = (StatusCode, Json<T>);

pub(super) fn created<T>(value: T) -> Created<T> {
    (StatusCode::CREATED, Json(value))
}

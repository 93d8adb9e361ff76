//! A grant as one Cedar policy, in a policy set of its own that is parsed once. Nothing is signed.

use std::cell::OnceCell;

use cedar_policy::{
    Authorizer, Context, Decision, Entities, EntityId, EntityTypeName, EntityUid, PolicySet, Request,
    RestrictedExpression,
};
use hallpass::model::Timestamp;

use super::case::{Engine, LIFE_SECONDS, Question, Revocations, Terms};

pub struct Cedar {
    authorizer: Authorizer,
    entities: Entities,
    types: [EntityTypeName; 3],
    policies: Vec<(String, OnceCell<PolicySet>)>,
    revoked: Revocations,
}

impl Cedar {
    pub fn new() -> Self {
        let types = ["Thread", "Action", "Project"].map(|name| name.parse().unwrap());
        Self {
            authorizer: Authorizer::new(),
            entities: Entities::empty(),
            types,
            policies: Vec::new(),
            revoked: Revocations::new(),
        }
    }
}

impl Engine for Cedar {
    fn name(&self) -> &'static str {
        "cedar-policy"
    }

    fn issue(&mut self, terms: &Terms) -> usize {
        let Terms { environment, source_environment, thread, runtime_modes, interaction_modes, .. } = terms;
        let all = |kind, ids: &[&str]| Vec::from_iter(ids.iter().map(|id| format!("{kind}::{id:?}"))).join(", ");
        let (actions, projects) = (all("Action", terms.operations), all("Project", terms.projects));
        let end = Timestamp::now().as_second().unsigned_abs() + LIFE_SECONDS;
        let policy = format!(
            r#"permit(principal == Thread::"{thread}", action in [{actions}], resource) when {{
                context.environment == "{environment}" && context.source_environment == "{source_environment}" &&
                [{projects}].contains(resource) && {runtime_modes:?}.contains(context.runtime_mode) &&
                {interaction_modes:?}.contains(context.interaction_mode) && context.time < {end}
            }};"#
        );
        self.policies.push((policy, OnceCell::new()));
        self.policies.len() - 1
    }

    fn revoke(&mut self, grant: usize) {
        self.revoked.add(&grant.to_le_bytes());
    }

    fn decide(&self, grant: usize, _: usize, asked: &Question) -> bool {
        let (text, parsed) = &self.policies[grant];
        let policies = parsed.get_or_init(|| text.parse().unwrap());
        let uid = |kind: usize, id| EntityUid::from_type_name_and_id(self.types[kind].clone(), EntityId::new(id));
        let facts = asked.facts();
        let facts = [0, 1, 5, 6].map(|at| (facts[at].0.into(), RestrictedExpression::new_string(facts[at].1.into())));
        let time = ("time".into(), RestrictedExpression::new_long(Timestamp::now().as_second()));
        let context = Context::from_pairs(facts.into_iter().chain([time])).unwrap();
        let request = Request::new(uid(0, asked.thread), uid(1, asked.operation), uid(2, asked.project), context, None);
        !self.revoked.has(&grant.to_le_bytes())
            && self.authorizer.is_authorized(&request.unwrap(), policies, &self.entities).decision() == Decision::Allow
    }
}

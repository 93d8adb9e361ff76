//! Over random worlds, what the console's dialogs say will happen is what calls get afterwards.

use std::collections::BTreeSet;

use rand::{Rng, seq::SliceRandom};

use crate::{random::*, support::*};

/// A dialog's preview.
struct Shown(String);

impl Shown {
    fn paragraphs(&self) -> Vec<String> {
        let text = |html: &str| html.split('<').filter_map(|part| Some(part.split_once('>')?.1)).collect();
        self.0.replace("</label>", "</p>").split("</p>").map(text).collect()
    }

    /// What follows `lead`, to the end of its sentence.
    fn after(&self, lead: &str) -> Option<String> {
        self.paragraphs().iter().find_map(|it| Some(it.split_once(lead)?.1.split('.').next()?.to_owned()))
    }

    fn projects_after(&self, lead: &str) -> Vec<&'static str> {
        let words = self.after(lead).unwrap_or_default().to_lowercase();
        PROJECTS.into_iter().filter(|id| words.contains(id)).collect()
    }

    /// The values of the checkboxes of this name.
    fn choices(&self, name: &str) -> Vec<String> {
        let start = format!(r#"name="{name}[]" value=""#);
        self.0.split(&start).skip(1).map(|rest| rest.split('"').next().unwrap().to_owned()).collect()
    }
}

impl Random {
    fn post_form(&self, path: &str, form: &Value) -> Response {
        self.server.request("POST", &format!("/console{path}")).bearer(&self.server.admin_token()).json(form).send()
    }

    fn live_threads(&self) -> Vec<(Thread, Value)> {
        let all = self.threads.iter().map(|it| (it.clone(), self.server.get(&format!("/threads/{}", it.id))));
        all.filter(|(_, view)| view["archived"] == false).collect()
    }

    fn queued(&self) -> usize {
        self.threads.iter().map(|thread| self.server.queue(thread).list().len()).sum()
    }

    /// Makes each call under the grant, and compares it with the dialog's sentence.
    fn assert_sentence(&self, shown: &Shown, holder: &Thread, grant: &str, seen: &mut BTreeSet<&str>) {
        let (said, projects) = (shown.after("will be able to ").unwrap(), shown.projects_after("will be able to "));
        let ceiling = shown.after("only to threads up to ").unwrap_or_default();
        let above = shown.after("cannot message them: ").unwrap_or_default().to_lowercase();
        let (named, context) = (json!({"grantId": grant}), shown.paragraphs());
        let verbs = said.split(" the threads in").next().unwrap();
        let says = |verb: &str, project: &str| verbs.contains(verb) && projects.contains(&project);
        let attached = self.server.get(&format!("/threads/{}/attachments", holder.id)).to_string();

        for project in PROJECTS.into_iter().filter(|id| *id != self.project[&holder.id]) {
            let listed = holder.list(merged(named.clone(), json!({"projectId": project})));
            assert_eq!(listed.is_ok(), says("list", project), "list {project}: {context:#?}");
        }
        for (to, view) in self.live_threads() {
            let project = self.project[&to.id];
            if project == self.project[&holder.id] {
                continue;
            }
            let is_attached = attached.contains(&format!("\"{}\"", to.id));
            let reads = holder.read_with(&to, named.clone()).is_ok();
            assert!(reads == says("read", project) || is_attached, "read {}: {context:#?}", to.id);
            let waits = matches!(holder.wait_with(&to, named.clone()).code(), "allowed" | "run_not_found");
            assert_eq!(waits, says("wait for", project), "wait for {}: {context:#?}", to.id);

            let sends = holder.send_with(&to, "task", named.clone()).is_ok();
            let is_above = above.contains(&format!("{} (", to.id));
            assert_eq!(sends, says("message", project) && !is_above, "message {}: {context:#?}", to.id);
            // The agent of a limited thread may be broader than the modes that it shows.
            if says("message", project) && view["limited"].is_null() {
                let rank = |mode: &str| RUNTIME.iter().position(|it| *it == mode).unwrap();
                let fits = rank(view["runtimeMode"].text()) <= rank(ceiling.split([' ', ',']).next().unwrap())
                    && (view["interactionMode"] == "plan" || !ceiling.contains("in plan"));
                assert_eq!(sends, fits, "the ceiling, for {view}: {context:#?}");
                seen.insert(if sends { "sent" } else { "above" });
            }
        }
    }

    /// Whether any call of the holder's gets into the project, by any means.
    fn reaches(&self, holder: &Thread, project: &str) -> bool {
        let mut there = self.threads.iter().filter(|to| self.project[&to.id] == project);
        holder.list(json!({"projectId": project})).is_ok()
            || there.any(|to| {
                holder.read(to).is_ok()
                    || holder.send(to, "task").is_ok()
                    || matches!(holder.wait(to).code(), "allowed" | "run_not_found")
            })
    }

    /// Fills in one dialog at random, reads it, submits it, and tries what it said.
    fn use_a_dialog(&mut self, seen: &mut BTreeSet<&str>) {
        let (mut grant, holder) = self.grants.choose(&mut self.rng).unwrap().clone();
        if self.server.state(&grant) != "active" {
            return;
        }
        let (old, mut form) = (self.server.get(&format!("/grants/{grant}")), self.terms(&holder));
        let kind = *["grant", "narrow", "edit", "revoke"].choose(&mut self.rng).unwrap();
        let mut path = format!("/grants/{grant}/{kind}");
        let preview = |world: &Self, path: &str, form: &Value| world.post_form(&format!("{path}/preview"), form);
        match kind {
            "grant" => {
                let here = self.server.environment_id();
                let placed = form["targetProjectIds"].list().iter().map(|id| format!("{here}/{}", id.text()));
                form["targetProjectIds"] = json!(Vec::from_iter(placed));
                path = format!("/threads/{}/grant", holder.id);
            }
            "narrow" => {
                let mut some = |field: &str| {
                    let mut kept = old[field].list().to_vec();
                    kept.retain(|it| it == "list" || self.rng.gen_bool(0.6));
                    kept
                };
                form = json!({"targetProjectIds": some("targetProjectIds"), "operations": some("operations")});
            }
            "revoke" => form = json!({"holder": holder.id, "grantIds": [grant], "cancelQueued": true}),
            _ => {}
        }
        let offered = Shown(preview(self, &path, &form).text);
        for name in ["grantIds", "detachThreadIds"] {
            for value in offered.choices(name).into_iter().filter(|_| self.rng.gen_bool(0.5)) {
                form[name] = json!([form[name].as_array().cloned().unwrap_or_default(), vec![json!(value)]].concat());
                seen.insert(name);
            }
        }

        let (answer, queued) = (preview(self, &path, &form), self.queued());
        let done = self.post_form(if kind == "revoke" { "/revoke" } else { &path }, &form);
        assert_eq!(answer.status == 200, done.status == 204, "{kind} {form}: {} and {}", answer.text, done.text);
        if answer.status != 200 {
            return;
        }
        let shown = Shown(answer.text);
        seen.insert(kind);
        if kind == "revoke" {
            let said = shown.paragraphs().iter().find_map(|it| it.split_once(" queued and ")?.0.parse().ok());
            assert_eq!(queued - self.queued(), said.unwrap_or(0), "{:#?}", shown.paragraphs());
            seen.extend(said.filter(|count| *count > 0).map(|_| "cancelled"));
        }
        for (lead, reaches) in [("loses its access to ", false), ("keeps some access to ", true)] {
            for project in shown.projects_after(lead) {
                assert_eq!(self.reaches(&holder, project), reaches, "{project}: {:#?}", shown.paragraphs());
                seen.insert(lead);
            }
        }
        if kind == "grant" {
            grant = self.server.items("/grants").list().last().unwrap()["id"].text().to_owned();
            self.grants.push((grant.clone(), holder.clone()));
        }
        if kind != "revoke" {
            self.assert_sentence(&shown, &holder, &grant, seen);
        }
    }
}

#[test]
fn what_a_dialog_says_is_what_calls_get() {
    let mut seen = BTreeSet::new();
    for seed in given_seeds().unwrap_or(SEEDS) {
        println!("seed {seed}");
        let mut world = Random::new(seed);
        (0..8).for_each(|_| world.use_a_dialog(&mut seen));
    }
    let kinds = ["grant", "narrow", "edit", "revoke", "grantIds", "sent", "above", "cancelled"];
    for case in kinds.into_iter().chain(["loses its access to ", "keeps some access to "]) {
        assert!(seen.contains(case), "no world had {case:?}");
    }
}

//! The imports in `src/` follow the layers of `docs/architecture.md`, and form no cycle.
//!
//! A file depends on the file that defines what it names, through any re-exports. Unit tests are left out, and method
//! calls, which name no path, are not seen.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use petgraph::{Graph, algo::tarjan_scc};

/// A layer may use those in the rows before its own.
const LAYERS: &[&[&str]] = &[
    &["model"],
    &["grant", "sandbox"],
    &["agents"],
    &["kernel"],
    &["service"],
    &["link", "managed", "review", "t3"],
    &["http"],
    &["cli"],
];

/// The same for the folders of `src/kernel`, and of `src/service`.
const KERNEL_FOLDERS: &[&[&str]] = &[
    &["store"],
    &["context"],
    &["audit"],
    &["identity"],
    &["grants"],
    &["access"],
    &["mailbox"],
    &["links"],
    &["dispatch"],
    &["admin"],
];
const SERVICE_FOLDERS: &[&[&str]] =
    &[&["files"], &["hosts"], &["network"], &["requests"], &["events"], &["tools"], &["admin"]];

/// As in `["http", "auth"]`.
type ModulePath = Vec<String>;

#[derive(Default)]
struct Module {
    /// Each name that a `use` brings in, or `*`, with its path.
    imports: Vec<(String, Vec<String>)>,
    /// The paths and names outside `use` items.
    paths: BTreeSet<Vec<String>>,
}

/// Names, `::` and single punctuation marks. A comment or a string is one token, and so names nothing.
fn tokens(source: &str) -> Vec<&str> {
    let (mut tokens, is_name) = (Vec::new(), |c: char| c.is_alphanumeric() || c == '_');
    let mut rest = source.split("#[cfg(test)]\nmod tests {").next().unwrap().trim();
    while let Some(first) = rest.chars().next() {
        let through = |start: usize, end: &str| rest[start..].find(end).map_or(rest.len(), |at| start + at + end.len());
        let raw =
            rest.trim_start_matches('b').strip_prefix('r').filter(|it| it.trim_start_matches('#').starts_with('"'));
        let hashes = raw.and_then(|it| it.split('"').next());
        let mut escaped = false;
        let closes = |c| {
            let closes = c == '"' && !escaped;
            escaped = c == '\\' && !escaped;
            closes
        };
        let length = match first {
            _ if rest.starts_with("::") => 2,
            _ if rest.starts_with("'\"'") => 3,
            _ if rest.starts_with("'\\\"'") => 4,
            _ if rest.starts_with("//") => through(0, "\n"),
            _ if let Some(hashes) = hashes => through(through(0, "\""), &format!("\"{hashes}")),
            '"' => rest[1..].find(closes).unwrap() + 2,
            _ if is_name(first) => rest.find(|c| !is_name(c)).unwrap_or(rest.len()),
            _ => first.len_utf8(),
        };
        tokens.push(&rest[..length]);
        rest = rest[length..].trim_start();
    }
    tokens
}

impl Module {
    fn parse(source: &str) -> Self {
        let (mut module, tokens) = (Self::default(), tokens(source));
        let mut rest = &tokens[..];
        while let [first, after @ ..] = rest {
            let end = after.iter().position(|&token| token == ";").unwrap_or(after.len());
            let length = if *first == "use" && after[0] != "<" {
                module.add_imports(&after[..end]);
                end + 1
            } else {
                let more = after.chunks(2).take_while(|pair| pair[0] == "::").count();
                let path = rest.iter().step_by(2).take(more + 1).map(ToString::to_string);
                module.paths.insert(path.collect());
                (2 * more + 1).min(rest.len())
            };
            rest = &rest[length..];
        }
        module
    }

    fn add_imports(&mut self, tree: &[&str]) {
        let (mut prefixes, mut path, mut name) = (vec![Vec::new()], Vec::<String>::new(), None);
        for (index, &token) in tree.iter().chain(&[","]).enumerate() {
            match token {
                "::" | "as" => {}
                "{" => {
                    prefixes.push(path.clone());
                    name = None;
                }
                "," | "}" => {
                    self.imports.extend(name.take().map(|name| (name, path.clone())));
                    prefixes.truncate(prefixes.len() - usize::from(token == "}"));
                    path = prefixes.last().unwrap().clone();
                }
                "self" if !path.is_empty() => name = path.last().cloned(),
                _ if token == "*" || (index > 0 && tree[index - 1] == "as") => name = Some(token.into()),
                _ => {
                    path.push(token.into());
                    name = Some(token.into());
                }
            }
        }
    }
}

struct Crate(BTreeMap<ModulePath, Module>);

/// What a path names.
enum Target {
    Module(ModulePath),
    ItemIn(ModulePath),
}

impl Crate {
    fn read() -> Self {
        let sources = crate::docs::files(Path::new("src"), "rs").into_iter().filter_map(|file| {
            let names =
                Vec::from_iter(file.with_extension("").iter().skip(1).map(|it| it.to_str().unwrap().to_owned()));
            let path = Vec::from_iter(names.into_iter().filter(|name| name != "mod" && name != "lib"));
            (!path.contains(&"tests".into()) && path != ["main"]).then(|| (path, fs::read_to_string(file).unwrap()))
        });
        Self(sources.map(|(path, source)| (path, Module::parse(&source))).collect())
    }

    /// What `name` means in `module`, if it is a child module or is imported.
    fn look_up(&self, module: &ModulePath, name: &str, depth: usize) -> Option<Target> {
        let child = [module.as_slice(), &[name.to_owned()]].concat();
        if self.0.contains_key(&child) {
            return Some(Target::Module(child));
        }
        self.0[module].imports.iter().filter(|(own, _)| depth < 8 && (own == name || own == "*")).find_map(
            |(own, path)| match self.resolve(module, path, depth + 1)? {
                Target::Module(from) if own == "*" => self.look_up(&from, name, depth + 1),
                target => (own == name).then_some(target),
            },
        )
    }

    /// `None` for another crate's item, and for one of `module` itself.
    fn resolve(&self, module: &ModulePath, path: &[String], depth: usize) -> Option<Target> {
        let mut current = module.clone();
        for (index, name) in path.iter().enumerate() {
            match name.as_str() {
                "crate" => current.clear(),
                "super" => drop(current.pop()),
                "self" => {}
                _ => match self.look_up(&current, name, depth) {
                    Some(Target::Module(next)) => current = next,
                    None if index > 0 => return Some(Target::ItemIn(current)),
                    item => return item,
                },
            }
        }
        Some(Target::Module(current))
    }

    /// Each module with each other one whose items it uses. A re-export alone is no use.
    fn dependencies(&self) -> BTreeSet<(&ModulePath, ModulePath)> {
        let mut found = BTreeSet::new();
        for (from, module) in &self.0 {
            let is_parent = self.0.keys().any(|other| other != from && other.starts_with(from));
            let imports = module.imports.iter().filter(|_| !is_parent).map(|(_, path)| path);
            for path in imports.chain(&module.paths) {
                if let Some(Target::ItemIn(to)) = self.resolve(from, path, 0) {
                    found.insert((from, to));
                }
            }
        }
        found.retain(|(from, to)| *from != to);
        found
    }

    /// The dependencies between the children of `parent` that go against `order`.
    fn against(&self, parent: &[&str], order: &[&[&str]]) -> Vec<String> {
        let place = |path: &ModulePath| {
            let name = path.get(parent.len()).filter(|_| path[..parent.len()] == *parent)?;
            let row = order.iter().position(|row| row.contains(&name.as_str()));
            Some((name.clone(), row.unwrap_or_else(|| panic!("give {name} its place in this test's list"))))
        };
        let wrong = self
            .dependencies()
            .into_iter()
            .filter(|(from, to)| place(from).zip(place(to)).is_some_and(|(from, to)| from.0 != to.0 && from.1 <= to.1));
        wrong.map(|(from, to)| format!("{} uses {}", from.join("/"), to.join("/"))).collect()
    }

    /// For each group of files that import each other, the imports within it.
    fn cycles(&self) -> Vec<Vec<String>> {
        let (mut graph, dependencies) = (Graph::new(), self.dependencies());
        let nodes = BTreeMap::from_iter(self.0.keys().map(|path| (path, graph.add_node(path))));
        for (from, to) in &dependencies {
            graph.add_edge(nodes[from], nodes[to], ());
        }
        let within = |group: Vec<_>| {
            let inside =
                dependencies.iter().filter(|(from, to)| group.contains(&nodes[from]) && group.contains(&nodes[to]));
            inside.map(|(from, to)| format!("{} uses {}", from.join("/"), to.join("/"))).collect()
        };
        tarjan_scc(&graph).into_iter().filter(|group| group.len() > 1).map(within).collect()
    }
}

#[test]
fn each_layer_uses_only_those_before_it() {
    let wrong = Crate::read().against(&[], LAYERS);
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn each_folder_of_the_kernel_and_the_service_uses_only_those_before_it() {
    let all = Crate::read();
    let wrong = [all.against(&["kernel"], KERNEL_FOLDERS), all.against(&["service"], SERVICE_FOLDERS)].concat();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn no_files_import_each_other_in_a_cycle() {
    let cycles = Crate::read().cycles();
    assert!(cycles.is_empty(), "{cycles:#?}");
}

#[test]
fn the_checks_see_through_re_exports_and_inline_paths() {
    let sources = [
        ("", "mod a; mod b;"),
        ("a", "mod x; mod y; pub use self::{x::X, y::Y as Z}; struct Own; fn run() { y::run() }"),
        ("a/x", "pub struct X(crate::b::B);"),
        ("a/y", "use super::{Own, X}; // crate::b"),
        ("b", "pub struct B;"),
    ];
    let path = |text: &str| text.split_terminator('/').map(String::from).collect();
    let sample = Crate(sources.map(|(name, source)| (path(name), Module::parse(source))).into());
    assert_eq!(sample.against(&[], &[&["a"], &["b"]]), ["a/x uses b"]);
    assert_eq!(sample.cycles(), [["a uses a/y", "a/y uses a"]]);
}

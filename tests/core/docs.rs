//! The manual's links lead somewhere, and the tests that it names exist.

use std::{
    fs,
    path::{Path, PathBuf},
};

use pulldown_cmark::{Event, Parser, Tag, TagEnd};

pub fn files(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let all = paths.flat_map(|path| if path.is_dir() { files(&path, extension) } else { vec![path] });
    all.filter(|path| path.extension().is_some_and(|it| it == extension)).collect()
}

fn pages() -> Vec<PathBuf> {
    let top = ["README.md", "SECURITY.md", "keys/README.md"].map(PathBuf::from);
    top.into_iter().chain(files("docs".as_ref(), "md")).collect()
}

fn anchors(page: &Path) -> Vec<String> {
    let (text, mut anchors, mut heading) = (fs::read_to_string(page).unwrap(), Vec::new(), String::new());
    for event in Parser::new(&text) {
        match event {
            Event::Start(Tag::Heading { .. }) => heading.clear(),
            Event::Text(words) | Event::Code(words) => heading += &words.to_lowercase().replace(' ', "-"),
            Event::End(TagEnd::Heading(_)) => {
                anchors.push(heading.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), ""));
            }
            _ => {}
        }
    }
    anchors
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let mut broken = Vec::new();
    for page in pages() {
        for event in Parser::new(&fs::read_to_string(&page).unwrap()) {
            let Event::Start(Tag::Link { dest_url: link, .. } | Tag::Image { dest_url: link, .. }) = event else {
                continue;
            };
            let (file, anchor) = link.split_once('#').unwrap_or((&link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let found = || target.exists() && (anchor.is_empty() || anchors(&target).iter().any(|it| it == anchor));
            if !link.starts_with("https://") && !found() {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn every_test_that_the_security_page_names_exists() {
    let sources = ["src", "tests"].into_iter().flat_map(|folder| files(folder.as_ref(), "rs"));
    let code: String = sources.map(|path| fs::read_to_string(path).unwrap()).collect();
    let page = fs::read_to_string("SECURITY.md").unwrap();
    let named: Vec<_> = page.split('`').skip(1).step_by(2).filter(|it| it.matches('_').count() > 1).collect();
    let missing: Vec<_> = named.iter().filter(|name| !code.contains(&format!("fn {name}("))).collect();
    assert!(named.len() > 20 && missing.is_empty(), "{missing:#?}");
}

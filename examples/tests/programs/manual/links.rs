//! Where the manual's links lead.

use std::path::PathBuf;

use super::page::Page;

/// The file and the anchor of each link that stays in the repository.
fn targets(page: &Page) -> impl Iterator<Item = (&String, Option<PathBuf>, Option<&str>)> {
    page.links.iter().filter(|link| !link.contains("://")).map(|link| {
        let (file, anchor) = link.split_once('#').map_or((&**link, None), |(f, a)| (f, Some(a)));
        let path = if file.is_empty() { page.path() } else { page.path().with_file_name(file) };
        (link, path.canonicalize().ok(), anchor)
    })
}

fn is_at(page: &Page, path: Option<&PathBuf>) -> bool {
    path == Some(&page.path().canonicalize().unwrap())
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let pages = Page::all();
    let mut broken = Vec::new();
    for page in &pages {
        for (link, path, anchor) in targets(page) {
            let has = |anchor: &str| {
                let mut target = pages.iter().filter(|target| is_at(target, path.as_ref()));
                target.any(|target| target.anchors.iter().any(|one| one == anchor))
            };
            if path.is_none() || !anchor.is_none_or(has) {
                broken.push(format!("{}: {link}", page.name));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_readme_links_to_every_page() {
    let pages = Page::all();
    let readme = pages.iter().find(|page| page.name == "README.md").unwrap();
    for page in pages.iter().filter(|page| page.name.starts_with("docs/")) {
        assert!(targets(readme).any(|(_, path, _)| is_at(page, path.as_ref())), "{}", page.name);
    }
}

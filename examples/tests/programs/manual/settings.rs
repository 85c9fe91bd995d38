//! The manual's TOML, URLs and parameters.

use std::collections::BTreeSet;
use std::fs;

use jms_api::directory::{Directory, Loader};
use jms_api::prelude::*;
use tempfile::TempDir;

use super::page::{Page, repository};

fn blocks_of(language: &str) -> Vec<(String, String)> {
    let mut found = Vec::new();
    for page in Page::all() {
        let blocks = page.blocks.into_iter().filter(|block| block.info == language);
        found.extend(blocks.map(|block| (page.name.clone(), block.text)));
    }
    assert!(!found.is_empty(), "the manual has no {language}");
    found
}

/// Loading has each provider check its URL, and opens none.
async fn load(folder: &TempDir, toml: &str) -> jms_api::Result<Directory> {
    let path = folder.path().join("jms.toml");
    fs::write(&path, toml).unwrap();
    Loader::new().environment(None::<(&str, &str)>).load(path).await
}

async fn check(url: &str) -> jms_api::Result<()> {
    load(&TempDir::new().unwrap(), &format!("factories.main = '{url}'")).await.map(drop)
}

#[test]
fn json_parses() {
    for (page, text) in blocks_of("json") {
        serde_json::from_str::<serde_json::Value>(&text).expect(&page);
    }
}

#[test]
fn toml_parses_and_names_features_that_exist() {
    let manifest = fs::read_to_string(repository().join("jms-api/Cargo.toml")).unwrap();
    let manifest: toml::Table = manifest.parse().unwrap();
    for (page, text) in blocks_of("toml") {
        let table: toml::Table = text.parse().expect(&page);
        let Some(dependencies) = table.get("dependencies") else { continue };
        for feature in dependencies["jms-api"]["features"].as_array().unwrap() {
            let exists = manifest["features"].get(feature.as_str().unwrap()).is_some();
            assert!(exists, "{page}: jms-api has no feature {feature:?}");
        }
    }
}

/// The doctest of this page cannot run, for want of the file.
#[tokio::test]
async fn the_directory_loads_and_takes_an_order() -> jms_api::Result<()> {
    let blocks = blocks_of("toml");
    let (_, text) = blocks.iter().find(|(page, _)| page == "docs/directory.md").unwrap();
    let folder = TempDir::new().unwrap();
    let directory = load(&folder, text).await?;
    assert!(directory.url("main")?.starts_with("file:"), "this test opens no other provider");

    let connection = directory.connect("main").await?;
    let session = connection.create_session(AckMode::Auto).await?;
    let orders = session.create_producer(&directory.destination("orders")?).await?;
    let receipt = orders.send(Message::text("2 teas")).await?;
    assert_eq!(receipt.destination, Destination::queue("shop.orders")?);
    connection.close().await
}

#[tokio::test]
async fn urls_with_parameters_are_valid() {
    const SCHEMES: [&str; 6] = ["file:", "mem:", "multicast:", "postgres:", "soap", "amqp"];
    let mut checked = 0;
    for page in Page::all() {
        let words = page.text.split(|c: char| c.is_whitespace() || "`'\"".contains(c));
        let urls = words.filter(|word| SCHEMES.iter().any(|scheme| word.starts_with(scheme)));
        for url in urls.filter(|url| url.contains('=') && !url.contains("PORT")) {
            check(url).await.unwrap_or_else(|error| panic!("{}: {url}: {error}", page.name));
            checked += 1;
        }
    }
    assert_ne!(checked, 0);
}

/// What the providers say they take, as they refuse something else.
async fn parameters_taken() -> BTreeSet<String> {
    let mut taken = BTreeSet::new();
    for url in [
        "file:data?",
        "multicast://239.255.77.1:1?dir=a&",
        "soaps://h?",
        "amqps://h?",
        "postgres://h?",
    ] {
        let refusal = check(&format!("{url}zzzzzzzz=1")).await.unwrap_err().to_string();
        let (_, list) = refusal.rsplit_once("one of ").expect(&refusal);
        taken.extend(list.split(", ").map(String::from));
    }
    // These belong to the directory, through which the providers were asked.
    taken.retain(|name| name != "url" && name != "apply-policies");
    taken
}

/// What is in the first column of the tables of parameters.
fn parameters_listed() -> BTreeSet<String> {
    let mut listed = BTreeSet::new();
    for page in Page::all() {
        let tables = page.text.split("\n\n").filter(|table| table.starts_with("| Parameter |"));
        for cell in tables.flat_map(str::lines).filter_map(|row| row.split('|').nth(1)) {
            let code = cell.split('`').skip(1).step_by(2);
            listed.extend(code.filter(|name| !name.contains(':')).map(String::from));
        }
    }
    listed
}

#[tokio::test]
async fn the_tables_list_exactly_the_parameters_that_urls_take() {
    let (taken, listed) = (parameters_taken().await, parameters_listed());
    let missing: Vec<_> = taken.difference(&listed).collect();
    let stale: Vec<_> = listed.difference(&taken).collect();
    assert!(missing.is_empty() && stale.is_empty(), "missing: {missing:?}; stale: {stale:?}");
}

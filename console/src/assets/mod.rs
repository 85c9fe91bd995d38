//! The console's page and its files, which are compiled in.

use axum::Router;
use axum::extract::OriginalUri;
use axum::http::header::CONTENT_TYPE;
use axum::response::Redirect;
use axum::routing::get;

macro_rules! files {
    ($($name:literal),* $(,)?) => { [$(($name, include_str!($name))),*] };
}

const FILES: &[(&str, &str)] = &files![
    "index.html",
    "icon.svg",
    "style.css",
    "main.js",
    "api.js",
    "dom.js",
    "format.js",
    "chart.js",
    "dialogs.js",
    "actions.js",
    "entries.js",
    "pages/overview.js",
    "pages/destination.js",
    "pages/messages.js",
    "pages/message.js",
    "pages/schedules.js",
    "pages/connections.js",
    "pages/sign-in.js",
];

fn content_type(name: &str) -> &'static str {
    match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    }
}

/// The redirects are relative, so that they hold behind a proxy that adds to the path.
pub(crate) fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let from_the_root = async |OriginalUri(uri): OriginalUri| match uri.path().rsplit('/').next() {
        None | Some("") => Redirect::to("console/"),
        Some(last) => Redirect::to(&format!("./{last}/console/")),
    };
    let redirects = Router::new()
        .route("/", get(from_the_root))
        .route("/console", get(async || Redirect::to("console/")));
    FILES.iter().fold(redirects, |all, &(name, text)| {
        let path = format!("/console/{}", name.trim_end_matches("index.html"));
        all.route(&path, get(async move || ([(CONTENT_TYPE, content_type(name))], text)))
    })
}

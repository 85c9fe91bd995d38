//! A console on loopback, and a client of it.

use std::sync::Arc;

use axum::body::Body;
use axum::http::{HeaderMap, Request};
use base64::Engine;
use http_body_util::BodyExt;
use hyper_util::client::legacy::Client as Http;
use hyper_util::rt::TokioExecutor;
pub(crate) use jms_api::prelude::*;
use jms_console::{Admission, Console, ConsoleOptions, Listener};
pub(crate) use serde_json::{Value, json};

use crate::description;

pub(crate) struct Rig {
    pub(crate) console: Console,
    pub(crate) factory: Arc<dyn ConnectionFactory>,
    pub(crate) connection: Arc<dyn Connection>,
    pub(crate) client: Client,
}

impl Rig {
    pub(crate) async fn new(url: &str) -> Self {
        Self::with(url, Admission::default()).await
    }

    pub(crate) async fn with(url: &str, admission: Admission) -> Self {
        let factory = jms_api::factory(url).await.unwrap();
        let console =
            Console::start(factory.clone(), ConsoleOptions::new().admission(admission)).unwrap();
        let listener = Listener::bind("127.0.0.1:0").await.unwrap();
        let client = Client { base: listener.url(), headers: Vec::new() };
        console.listen(listener).unwrap();
        Self { connection: factory.connect().await.unwrap(), console, factory, client }
    }

    /// Sends texts from 0 on, each with its number as the property `n`.
    pub(crate) async fn fill(&self, destination: &str, count: i32) {
        let session = self.connection.create_session(AckMode::Auto).await.unwrap();
        let producer = session.create_producer(&destination.parse().unwrap()).await.unwrap();
        for n in 0..count {
            drop(
                producer
                    .start_send(Message::text(n.to_string()).with_property("n", n).unwrap())
                    .await
                    .unwrap(),
            );
        }
        producer.close().await.unwrap();
    }

    pub(crate) async fn consumer(&self, source: Source) -> Box<dyn Consumer> {
        let session = self.connection.create_session(AckMode::Individual).await.unwrap();
        session.create_consumer(source).await.unwrap()
    }
}

#[derive(Clone)]
pub(crate) struct Client {
    pub(crate) base: String,
    pub(crate) headers: Vec<(&'static str, String)>,
}

#[derive(Debug)]
pub(crate) struct Reply {
    pub(crate) status: u16,
    pub(crate) headers: HeaderMap,
    pub(crate) bytes: Vec<u8>,
    pub(crate) json: Value,
}

impl Reply {
    #[track_caller]
    pub(crate) fn is(self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.json);
        self.json
    }
}

pub(crate) fn encoded(text: &str) -> String {
    percent_encoding::utf8_percent_encode(text, percent_encoding::NON_ALPHANUMERIC).to_string()
}

pub(crate) fn each(list: &Value, field: &str) -> Value {
    list.as_array().unwrap().iter().map(|one| one[field].clone()).collect()
}

impl Client {
    pub(crate) fn header(&self, name: &'static str, value: &str) -> Self {
        let mut client = self.clone();
        client.headers.push((name, value.to_owned()));
        client
    }

    pub(crate) fn basic(&self, credentials: &str) -> Self {
        self.header(
            "authorization",
            &format!("Basic {}", base64::prelude::BASE64_STANDARD.encode(credentials)),
        )
    }

    pub(crate) async fn raw(&self, method: &str, path: &str, body: impl Into<Body>) -> Reply {
        let request = Request::builder().method(method).uri(format!("{}{path}", self.base));
        let request =
            self.headers.iter().fold(request, |all, (name, value)| all.header(*name, value));
        let response = Http::builder(TokioExecutor::new())
            .build_http()
            .request(request.body(body.into()).unwrap());
        let (parts, body) = response.await.unwrap().into_parts();
        let bytes = body.collect().await.unwrap().to_bytes().to_vec();
        Reply {
            status: parts.status.as_u16(),
            headers: parts.headers,
            json: serde_json::from_slice(&bytes).unwrap_or_default(),
            bytes,
        }
    }

    pub(crate) async fn api(&self, method: &str, path: &str, body: impl Into<Body>) -> Reply {
        let path = format!("/api/{path}");
        let reply = self.raw(method, &path, body).await;
        description::check(method, &path, &reply);
        reply
    }

    pub(crate) async fn get(&self, path: &str) -> Value {
        self.api("GET", path, ()).await.is(200)
    }

    pub(crate) async fn post(&self, path: &str, body: Value) -> Reply {
        self.api("POST", path, body.to_string()).await
    }

    /// Does something to many messages, and gives its job once that has ended.
    pub(crate) async fn sweep(&self, path: &str, order: Value) -> Value {
        let mut job = self.post(path, order).await.json;
        while job["state"] == "running" {
            job = self.get(&format!("jobs/{}", job["id"].as_str().unwrap())).await;
        }
        job
    }

    /// The bodies of all that a browse finds. `path` ends where another parameter can follow.
    pub(crate) async fn browse(&self, path: &str) -> Vec<String> {
        let (mut found, mut next) = (Vec::new(), Some("0".to_owned()));
        while let Some(from) = next {
            let page = self.get(&format!("{path}&from={from}")).await;
            found.extend(
                page["messages"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|one| one["preview"].as_str().unwrap().to_owned()),
            );
            next = page["next"].as_str().map(Into::into);
        }
        found
    }

    /// Statistics are kept for a moment, so this asks until they pass the test.
    pub(crate) async fn once(&self, path: &str, test: impl Fn(&Value) -> bool) -> Value {
        for _ in 0..1200 {
            let answer = self.get(path).await;
            if test(&answer) {
                return answer;
            }
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        }
        panic!("{path} stays {}", self.get(path).await);
    }
}

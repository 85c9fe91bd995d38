//! What the two SOAP styles share: the operation `evaluate`, at both of its ends.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use jms_api::async_trait;
use jms_api::soap::{Call, Client, Endpoint, Fault, QName, ServerOptions, Service, Xml};
use jms_examples::{Host, Stop};

use crate::Settings;
use crate::work::{Workers, evaluate};

pub(crate) const SERVICE: &str = "grid";
const NAMESPACE: &str = "urn:example:grid";

pub(crate) fn name(local: &str) -> jms_api::Result<QName> {
    QName::new(NAMESPACE, local)
}

pub(crate) fn element(local: &str, text: impl Display) -> jms_api::Result<Xml> {
    Xml::element(&name(local)?, text)
}

pub(crate) fn endpoint(settings: &Settings) -> Endpoint {
    Endpoint::new(format!("http://{}/services/{SERVICE}", settings.address))
}

struct Grid {
    workers: Arc<dyn Workers>,
    timeout: Duration,
}

#[async_trait]
impl Service for Grid {
    async fn call(&self, call: Call) -> Result<Option<Xml>, Fault> {
        if call.request().name() != name("evaluate")? {
            return Err(call.unsupported());
        }
        let outcome = evaluate(&call.request().text(), &*self.workers, self.timeout).await;
        Ok(Some(element("evaluateResponse", outcome.map_err(Fault::sender)?)?))
    }

    fn is_writable(&self, property: &QName) -> bool {
        property.namespace() == NAMESPACE && property.local() == "answer"
    }
}

pub(crate) async fn host(settings: &Settings, workers: Arc<dyn Workers>) -> Result<Host> {
    let grid = Grid { workers, timeout: settings.timeout };
    let options = ServerOptions::new().name(SERVICE).service(SERVICE, grid);
    Host::start(&settings.url, &settings.address, options).await
}

pub(crate) async fn eval(settings: &Settings, expression: &str, stop: &Stop) -> Result<i64> {
    let (client, service) = (Client::new().timeout(settings.client_timeout()), endpoint(settings));
    let (action, request) = (format!("{NAMESPACE}/evaluate"), element("evaluate", expression)?);
    let response =
        stop.unless(async { Ok(client.call(&service, &action, request).await?) }).await?;
    response.and_then(|value| value.text().parse().ok()).context("the response holds no number")
}

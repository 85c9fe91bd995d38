//! From an HTTP request to an admitted call, or to a WSDL.

use std::sync::{Arc, OnceLock};

use axum::Router;
use axum::body::Body;
use axum::extract::OriginalUri;
use axum::response::Response;
use axum::routing::any;
use hyper::header::{CONTENT_TYPE, HOST, HeaderValue, VIA};
use hyper::http::request::Parts;
use hyper::http::uri::Authority;
use hyper::{Method, Request};
use tokio_util::sync::DropGuard;

use super::address::{Address, Collection};
use super::dispatch::{Exchange, Failure};
use super::request::Request as Decoded;
use super::{Core, monitoring, wsdl};
use crate::inbound::{Caller, Identity, Proof, Received, Vouch, failed_authentication};
use crate::soap::{Envelope, Fault};
use crate::xml::time::Time;

pub(super) fn router(core: Arc<Core>, running: Arc<DropGuard>) -> Router {
    let route = any(move |request: Request<Body>| {
        let _keeps_it_running = &running;
        handle(core.clone(), false, request)
    });
    let fixed = ["/broker", "/factory", "/jms", "/services/{name}", "/services/{name}/{id}"]
        .map(String::from);
    let resources = Collection::ALL.map(|collection| format!("/{}/{{id}}", collection.name()));
    fixed.iter().chain(&resources).fold(Router::new(), |all, path| all.route(path, route.clone()))
}

/// The URL that the request came to, without the part that this server routes by.
fn base_of(core: &Core, parts: &Parts, is_tls: bool) -> String {
    if let Some(url) = &core.options.public_url {
        return url.clone();
    }
    let named = parts.headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let Some(host) =
        named.as_ref().or(parts.uri.authority()).filter(|host| !host.as_str().contains('@'))
    else {
        return core.base_url().unwrap_or("http://localhost").to_owned();
    };
    let whole = parts.extensions.get::<OriginalUri>().map_or(parts.uri.path(), |uri| uri.path());
    let prefix = whole.strip_suffix(parts.uri.path()).unwrap_or_default();
    let is_tls = is_tls || parts.uri.scheme_str() == Some("https");
    format!("http{}://{host}{prefix}", if is_tls { "s" } else { "" })
}

pub(super) async fn handle(core: Arc<Core>, is_tls: bool, request: Request<Body>) -> Response {
    let (parts, body) = request.into_parts();
    if let Err(fault) = core.front.check_site(&parts) {
        return core.front.turn_away(&parts, body, fault);
    }
    let base = base_of(&core, &parts, is_tls);
    let Some(address) = Address::parse(parts.uri.path()) else {
        if let Some(response) = monitoring::answer(&core, &parts).await {
            return response;
        }
        let fault = Fault::sender("nothing is at this path; use /broker, /factory or /jms");
        return core.front.turn_away(&parts, body, fault.with_status(404));
    };
    let wants_wsdl = parts
        .uri
        .query()
        .is_some_and(|query| query.trim_end_matches('=').eq_ignore_ascii_case("wsdl"));
    if wants_wsdl && matches!(parts.method, Method::GET | Method::HEAD) {
        let mut response = Response::new(Body::from(wsdl::of(&core, &address, &base)));
        response
            .headers_mut()
            .insert(CONTENT_TYPE, HeaderValue::from_static("text/xml; charset=utf-8"));
        return response;
    }

    // An on-demand publisher has no password. We gave it an address that nobody can guess instead.
    let (identity, may_only_notify) = match (core.front.identify(&parts).await, &address) {
        (Err(_) | Ok(Identity::Stranger), Address::Resource(Collection::Demand, _)) => {
            if let Err(gone) = core.resources.find(&address) {
                return core.front.turn_away(&parts, body, Failure::from(gone).into_fault(None));
            }
            (Identity::Admitted(None), true)
        }
        (Ok(identity), _) => (identity, false),
        (Err(fault), _) => return core.front.turn_away(&parts, body, fault),
    };
    let (named, is_stranger) = match identity {
        Identity::Admitted(user) => (user, false),
        Identity::Stranger => (None, true),
    };
    let proven = Arc::new(OnceLock::new());
    let mut by_token = |envelope: &Envelope<'_, '_>| -> Proof {
        let proving = core.tokens.user_of(envelope, &core.front.admission, Time::now());
        let proven = proven.clone();
        Box::pin(async move { proving.await.map(|user| drop(proven.set(user))) })
    };
    let vouch = is_stranger.then_some(&mut by_token as Vouch<'_>);
    let Received { mut head, peer, body, slot } =
        core.front.receive((&parts, body), vouch, Decoded::read).await;
    let admitted = body.and_then(|request| {
        if may_only_notify && !(matches!(request, Decoded::Notify(_)) && head.reliable.is_empty()) {
            let reason = "without HTTP Basic credentials, this address takes only a plain Notify";
            return Err(failed_authentication(reason).with_status(401));
        }
        if parts.headers.get_all(VIA).iter().any(|via| via == core.store.via())
            && matches!(address, Address::Broker)
        {
            return Err(Fault::sender("the broker is subscribed to itself, which would never end"));
        }
        Ok(request)
    });
    let request = match admitted {
        Ok(request) => request,
        Err(fault) => return core.front.refuse(&head, fault),
    };
    if let Err(fault) = core.front.check_reply_addresses(&mut head, request.has_reply()).await {
        return core.front.refuse(&head, fault);
    }
    let user = named.or_else(|| proven.get().cloned());
    let client = user.clone().or(peer.map(|ip| ip.to_string())).unwrap_or_default();
    let is_poll = request.is_poll();
    let socket = parts.extensions.get().cloned().unwrap_or_default();
    let exchange = Exchange {
        core: core.clone(),
        address,
        base,
        head,
        caller: Caller { user, client },
        socket,
    };
    let answering = async move {
        let outcome = exchange.carry_out(request).await;
        drop(slot);
        exchange.core.front.respond(&exchange.head, outcome)
    };
    // A poll that is dropped is how a client is known to have gone.
    if is_poll { answering.await } else { core.front.tasks.seen_through(answering).await }
}

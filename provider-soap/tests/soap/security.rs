//! Credentials, TLS, and where callbacks may go.

use jms_core::{ErrorKind, Message};
use jms_provider_soap::pfjm::Factory;
use jms_provider_soap::{Client, Endpoint, NotificationConsumer, QName, ServerOptions, Subscribe};
use tempfile::TempDir;

use crate::support::*;

pub(crate) fn with_users() -> ServerOptions {
    ServerOptions::new().user("ann", "p@ss:/é").user("bob", "other")
}

pub(crate) fn token(password: &str) -> String {
    let namespace =
        "http://docs.oasis-open.org/wss/2004/01/oasis-200401-wss-wssecurity-secext-1.0.xsd";
    format!(
        "<Security xmlns='{namespace}' e:mustUnderstand='1'><UsernameToken><Username>ann</Username><Password>{password}</Password></UsernameToken></Security>"
    )
}

#[tokio::test]
async fn only_a_user_gets_past_the_wsdl() {
    let rig = Rig::with(with_users(), "").await;
    let mut everything = rig.every_topic().await;
    let news = |header: &str, text: &str| envelope(header, &notify(text));
    post(&rig.broker(), XML, news("", "none")).await.is_fault(401, "FailedAuthentication");
    post(&rig.broker(), XML, news(&token("other"), "wrong"))
        .await
        .is_fault(500, "FailedAuthentication");
    post(&rig.broker(), XML, news(&token("p@ss:/é"), "token")).await;
    for (user, password) in [("ann", "other"), ("eve", "other"), ("ann", "")] {
        let refused = Client::new()
            .credentials(user, password)
            .notify(&rig.broker(), &[note("a", "wrong")])
            .await;
        assert_eq!(refused.unwrap_err().kind(), ErrorKind::Security);
    }
    let ann = Client::new().credentials("ann", "p@ss:/é");
    ann.notify(&rig.broker(), &[note("a", "basic")]).await.unwrap();
    let pull_point = ann.create_pull_point(&rig.broker()).await.unwrap();
    assert_eq!(Client::new().pull(&pull_point, 1).await.unwrap_err().kind(), ErrorKind::Security);

    let error = connect(&format!("soap://ann:secret@{}", rig.address())).await.unwrap_err();
    assert!(
        error.kind() == ErrorKind::Security && !error.to_string().contains("secret"),
        "{error:?}"
    );
    let connection =
        connect(&format!("soap://ann:p%40ss:%2F%C3%A9@{}", rig.address())).await.unwrap();
    send(&*connection, "topic:a", Message::text("link")).await.unwrap();
    assert_eq!(waiting(&mut everything).await, "token basic link");
    assert_eq!(request("GET", &format!("{}/broker?wsdl", rig.url), &[], "").await.status, 200);
}

#[tokio::test]
async fn each_user_has_subscription_names_of_their_own() {
    let rig = Rig::with(with_users(), "").await;
    for (user, password, is_resumed) in
        [("ann", "p@ss:/é", false), ("bob", "other", false), ("bob", "other", true)]
    {
        let factory =
            Factory::find(Client::new().credentials(user, password), &rig.url).await.unwrap();
        assert_eq!(
            factory.create_subscriber("news", "reader").await.unwrap().is_resumed(),
            is_resumed
        );
    }
}

#[tokio::test]
async fn a_password_file_is_read_again_at_a_reconnection() {
    let (mut rig, directory) = (Rig::with(with_users(), "").await, TempDir::new().unwrap());
    let path = directory.path().join("password");
    std::fs::write(&path, "\u{FEFF}other\r\n").unwrap();
    let connection =
        connect(&format!("soap://bob@{}?password-file={}", rig.address(), path.display()))
            .await
            .unwrap();
    std::fs::remove_file(&path).unwrap();
    let url = format!("soap://bob@{}?password-file={}", rig.address(), path.display());
    assert!(connect(&url).await.unwrap_err().is_retryable(), "a reconnection would give up");
    std::fs::write(&path, "new").unwrap();
    rig.options = with_users().user("bob", "new");
    rig.restart().await;
    send(&*connection, "q", Message::empty()).await.unwrap();
    rig.options = with_users();
    rig.restart().await;
    let error = soon(send(&*connection, "q", Message::empty())).await.unwrap_err();
    assert!(error.to_string().contains("password is wrong"), "{error}");
}

#[tokio::test]
async fn tls_serves_clients_and_callbacks_that_trust_the_certificate() {
    let certified = || rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let (own, other, directory) = (certified(), certified(), TempDir::new().unwrap());
    let secure =
        async || listener().await.tls(own.cert.pem(), own.signing_key.serialize_pem()).unwrap();
    assert!(listener().await.tls(own.cert.pem(), other.signing_key.serialize_pem()).is_err());
    let (rig, listening) =
        (Rig::with(ServerOptions::new().trust(own.cert.pem()).unwrap(), "").await, secure().await);
    let (address, broker) =
        (listening.local_addr(), Endpoint::new(format!("{}/broker", listening.url())));
    rig.server.listen(listening).unwrap();

    let (seen, mut notifications) = tokio::sync::mpsc::unbounded_channel();
    let consumer = NotificationConsumer::start(secure().await, move |one| {
        std::future::ready(Ok(_ = seen.send(one)))
    })
    .unwrap();
    let client = Client::new().trust(own.cert.pem()).unwrap();
    let subscription =
        client.subscribe(&broker, Subscribe::new(consumer.endpoint().clone())).await.unwrap();
    assert!(subscription.address().starts_with("https://"));

    let trusting = |pem: String| {
        let path = directory.path().join("ca.pem");
        std::fs::write(&path, pem).unwrap();
        format!("soaps://{address}?ca-file={}", path.display())
    };
    let error = connect(&trusting(other.cert.pem())).await.unwrap_err();
    assert!(
        error.kind() == ErrorKind::Security && error.to_string().contains("certificate"),
        "{error:?}"
    );
    send(&*connect(&trusting(own.cert.pem())).await.unwrap(), "topic:a", Message::text("sealed"))
        .await
        .unwrap();
    assert_eq!(soon(notifications.recv()).await.unwrap().payload, "sealed".into());
}

#[tokio::test]
async fn a_callback_carries_the_credentials_of_its_address_and_follows_no_redirect() {
    let (rig, guarded, mut elsewhere) =
        (Rig::new().await, Rig::with(with_users(), "").await, Inbox::new().await);
    let mut arrivals = guarded.every_topic().await;
    let consumer = Endpoint::new(format!("http://bob:other@{}/broker", guarded.address()));
    assert!(!format!("{consumer:?}").contains("other"));
    assert!(!format!("{:?}", Endpoint::new("http://bob:oth/er@host")).contains("oth"));
    let subscription =
        Client::new().subscribe(&rig.broker(), Subscribe::new(consumer)).await.unwrap();
    let name = QName::new("http://docs.oasis-open.org/wsn/b-2", "ConsumerReference").unwrap();
    let shown = Client::new().property(&subscription, &name).await.unwrap()[0].text();
    assert_eq!(shown, format!("http://{}/broker", guarded.address()));
    for mistyped in ["http://bob:other", "http://bob:other/@", "htp://bob:other@host"] {
        let refused =
            Client::new().subscribe(&rig.broker(), Subscribe::new(Endpoint::new(mistyped))).await;
        assert!(!format!("{:?}", refused.unwrap_err()).contains("other"), "{mistyped}");
    }

    let ((asked, mut attempts), target) =
        (tokio::sync::mpsc::unbounded_channel(), elsewhere.endpoint());
    let redirect = async move || {
        asked.send(()).map(|()| axum::response::Redirect::temporary(target.address())).map_err(drop)
    };
    let socket = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let redirecting = Endpoint::new(format!("http://{}/", socket.local_addr().unwrap()));
    tokio::spawn(axum::serve(socket, axum::Router::new().fallback(redirect)).into_future());
    Client::new().subscribe(&rig.broker(), Subscribe::new(redirecting)).await.unwrap();

    Client::new().notify(&rig.broker(), &[note("a", "1")]).await.unwrap();
    assert_eq!(next(&mut arrivals).await.text().unwrap(), "1");
    for _ in 0..3 {
        soon(attempts.recv()).await;
    }
    Client::new().notify(&elsewhere.endpoint(), &[note("a", "end")]).await.unwrap();
    assert_eq!(elsewhere.until_end().await, "");
}

#[tokio::test]
async fn a_reply_goes_to_its_reply_to_and_a_consumer_answers_only_at_its_path() {
    let (rig, mut inbox) = (Rig::new().await, Inbox::new().await);
    let header = format!(
        "<a:MessageID>urn:example:1</a:MessageID><a:ReplyTo><a:Address>{}</a:Address></a:ReplyTo>",
        inbox.endpoint().address()
    );
    assert_eq!(
        post(&rig.broker(), XML, envelope(&header, "<n:CreatePullPoint/>")).await.status,
        202
    );
    assert!(inbox.next().await.payload.text().unwrap().contains("/pullpoints/"));
    let guessed = Endpoint::new(format!("{}0", inbox.endpoint().address()));
    assert!(Client::new().notify(&guessed, &[note("a", "1")]).await.is_err());
}

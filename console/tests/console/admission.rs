//! Who gets in, and what each may see and do.

use std::net::SocketAddr;
use std::time::Duration;

use jms_api::{Recurrence, Schedule};
use jms_console::{Admission, Console, ConsoleOptions};
use tempfile::TempDir;

use crate::support::*;

const PERMISSIONS: &str = r#"
[root]
view = ["queue:>", "topic:>"]
manage = ["queue:>", "topic:>"]
receive = ["queue:>"]
[ann]
view = ["queue:orders", "queue:DLQ.orders"]
send = ["queue:orders"]
receive = ["queue:orders"]
manage = ["queue:DLQ.orders"]
"#;

async fn with_users() -> (Rig, Admission, TempDir) {
    let directory = tempfile::tempdir().unwrap();
    let [users, permissions] = ["users", "permissions"].map(|name| directory.path().join(name));
    std::fs::write(&users, "root:r\nann:a\n").unwrap();
    std::fs::write(&permissions, PERMISSIONS).unwrap();
    let admission = Admission::from_files(users, Some(&permissions)).await.unwrap();
    (Rig::with("mem://", admission.clone()).await, admission, directory)
}

#[tokio::test]
async fn a_token_lasts_until_its_user_signs_out_or_has_another_password() {
    let (rig, admission, directory) = with_users().await;
    let refused = rig.client.api("GET", "overview", ()).await;
    assert!(refused.headers["www-authenticate"].as_bytes().starts_with(b"Basic"));
    rig.client.basic("ann:r").api("GET", "overview", ()).await.is(401);
    rig.client.post("session", json!({"user": "ann", "password": "r"})).await.is(401);
    for signs_out in [true, false] {
        let token =
            rig.client.post("session", json!({"user": "ann", "password": "a"})).await.is(200);
        let ann = rig
            .client
            .header("authorization", &format!("Bearer {}", token["token"].as_str().unwrap()));
        assert_eq!(ann.get("session").await["user"], "ann");
        if signs_out {
            ann.api("DELETE", "session", ()).await.is(204);
        } else {
            std::fs::write(directory.path().join("users"), "ann:new\n").unwrap();
            admission.reload().await.unwrap();
        }
        ann.api("GET", "session", ()).await.is(401);
    }
    rig.client.basic("ann:new").post("queues/orders/messages", json!(0)).await.is(201);
}

#[tokio::test]
async fn a_user_sees_and_does_only_what_is_granted() {
    let (rig, ..) = with_users().await;
    let (ann, root) = (rig.client.basic("ann:a"), rig.client.basic("root:r"));
    rig.fill("queue:salaries", 5).await;
    let session = rig.connection.create_session(AckMode::Auto).await.unwrap();
    for name in ["orders", "salaries"] {
        let hourly = Recurrence::every(Duration::from_secs(3600)).unwrap();
        session
            .put_schedule(Schedule::new(
                name,
                hourly,
                &Destination::queue(name).unwrap(),
                Message::empty(),
            ))
            .await
            .unwrap();
    }
    ann.post("queues/orders/messages", json!(0)).await.is(201);
    let overview = ann.get("overview").await;
    assert!(
        !overview.to_string().contains("salaries")
            && overview["depth"] == 1
            && overview["disk_bytes"].is_null(),
        "{overview}"
    );
    assert_eq!(
        each(&ann.get("destinations").await["destinations"], "destination"),
        json!(["queue:orders"])
    );
    assert_eq!(each(&ann.get("schedules").await["schedules"], "name"), json!(["orders"]));
    ann.api("POST", "schedules/salaries/run", ()).await.is(404);
    let forbidden = [
        "GET queues/salaries",
        "GET queues/salaries/messages",
        "GET queues/salaries/messages/ID:1/body",
        "GET queues/salaries/reasons",
        "GET topics/orders/messages?retained=true",
        "GET connections",
        "POST queues/salaries/messages",
        "POST queues/orders/messages?reply_to=queue:salaries",
        "POST queues/salaries/leases",
        "POST queues/orders/pause",
        "POST queues/orders/purge",
        "POST queues/orders/retry",
        "DELETE queues/orders",
        "DELETE queues/salaries/delayed/k",
        "DELETE schedules/orders",
        "DELETE connections/1",
    ];
    for (method, path) in forbidden.map(|line| line.split_once(' ').unwrap()) {
        assert_eq!(ann.api(method, path, "{}").await.status, 403, "{method} {path}");
    }
    ann.post("queues/DLQ.orders/move", json!({"to": "queue:orders"})).await.is(403);
    assert_eq!(root.get("overview").await["depth"], 6);
    root.api("DELETE", "schedules/orders", ()).await.is(204);

    let lent = ann.api("POST", "queues/orders/leases", ()).await.is(200);
    assert_eq!(lent["message"]["properties"]["JMSXUserID"], "ann");
    root.api("POST", &format!("leases/{}/ack", lent["lease"].as_str().unwrap()), ()).await.is(404);
    let job = root.sweep("queues/salaries/purge", json!({})).await;
    ann.api("GET", &format!("jobs/{}", job["id"].as_str().unwrap()), ()).await.is(404);
}

#[tokio::test]
async fn a_removed_right_ends_its_own_polls_and_leases_and_no_others() {
    let (rig, admission, directory) = with_users().await;
    let root = rig.client.basic("root:r");
    let mut leases = Vec::new();
    for queue in ["kept", "lost"] {
        rig.fill(queue, 1).await;
        let lent = root.api("POST", &format!("queues/{queue}/leases?lease=1h"), ()).await.is(200);
        leases.push(format!("leases/{}/ack", lent["lease"].as_str().unwrap()));
    }
    let revoking = async {
        root.once("queues/empty", |page| page["consumers"] != json!([])).await;
        let narrower =
            PERMISSIONS.replace(r#"receive = ["queue:>"]"#, r#"receive = ["queue:kept"]"#);
        std::fs::write(directory.path().join("permissions"), narrower).unwrap();
        admission.reload().await.unwrap();
    };
    tokio::join!(root.api("POST", "queues/empty/leases?wait=5m", ()), revoking).0.is(403);
    root.api("POST", &leases[0], ()).await.is(204);
    root.once("queues/lost", |page| page["in_flight"] == 0 && page["depth"] == 1).await;
}

#[tokio::test]
async fn each_user_has_its_own_idempotency_keys() {
    let (rig, admission, directory) = with_users().await;
    let both = "[root]\nsend = ['queue:orders']\n[ann]\nsend = ['queue:orders']";
    std::fs::write(directory.path().join("permissions"), both).unwrap();
    admission.reload().await.unwrap();
    for (login, status) in [("ann:a", 201), ("root:r", 201), ("ann:a", 200)] {
        let client = rig.client.basic(login).header("idempotency-key", "order-17");
        client.post("queues/orders/messages", json!(0)).await.is(status);
    }
}

#[tokio::test]
async fn another_sites_page_cannot_drive_it() {
    let ((with_users, ..), without) = (with_users().await, Rig::new("mem://").await);
    for client in [with_users.client.basic("ann:a"), without.client.clone()] {
        for origin in ["https://other.example", "null", "http://127.0.0.1:1"] {
            client.header("origin", origin).post("queues/orders/messages", json!(0)).await.is(403);
        }
        client
            .header("origin", &client.base)
            .post("queues/orders/messages", json!(0))
            .await
            .is(201);
    }
    without.client.header("host", "rebound.example").api("GET", "overview", ()).await.is(403);
    let page = without.client.raw("GET", "/console/", ()).await;
    assert!(
        page.headers["content-security-policy"]
            .to_str()
            .unwrap()
            .contains("frame-ancestors 'none'")
    );
}

#[tokio::test]
async fn the_router_works_nested_in_an_application() {
    let console =
        Console::start(jms_api::factory("mem://").await.unwrap(), ConsoleOptions::new()).unwrap();
    let application = axum::Router::new().nest("/ops", console.router());
    drop(console);
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let client = Client {
        base: format!("http://{}/ops", listener.local_addr().unwrap()),
        headers: Vec::new(),
    };
    tokio::spawn(
        axum::serve(listener, application.into_make_service_with_connect_info::<SocketAddr>())
            .into_future(),
    );
    assert_eq!(client.raw("GET", "", ()).await.headers["location"], "./ops/console/");
    assert_eq!(client.raw("GET", "/console/main.js", ()).await.status, 200);
    client.post("topics/t/messages?delay=1h&delay_key=k", json!(0)).await.is(201);
    assert_eq!(
        each(&client.get("destinations").await["destinations"], "destination"),
        json!(["topic:t"])
    );
}

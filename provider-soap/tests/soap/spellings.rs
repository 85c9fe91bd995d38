//! The same request, as other stacks would write it.

use jms_provider_soap::{Client, Notification, Topic};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::samples::Sample;
use crate::support::*;

const TEXT: &str = "café €";

fn clean() -> String {
    envelope("", &notify(&format!("<m:text>{TEXT}</m:text>")))
}

#[tokio::test]
async fn a_notify_is_understood_however_it_is_spelt() {
    let rig = Rig::new().await;
    let mut everything = rig.every_topic().await;
    let declared =
        |encoding: &str| format!("<?xml version='1.0' encoding='{encoding}'?>{}", clean());
    let utf_16 = |text: String, to_bytes: fn(u16) -> [u8; 2]| {
        text.encode_utf16().flat_map(to_bytes).collect::<Vec<_>>()
    };
    let windows = |text: String| encoding_rs::WINDOWS_1252.encode(&text).0.into_owned();
    let encodings = [
        ("text/xml", utf_16(format!("\u{FEFF}{}", declared("UTF-16")), u16::to_le_bytes)),
        (XML, utf_16(format!("\u{FEFF}{}", clean()), u16::to_be_bytes)),
        ("text/xml; charset=utf-16", utf_16(clean(), u16::to_be_bytes)),
        ("text/xml", windows(declared("windows-1252"))),
        ("Text/XML;Charset=\"Windows-1252\"", windows(declared("UTF-8"))),
        ("application/soap+xml", declared("utf-16").into()),
        ("application/xml", format!("\r\n  {}\r\n\0", declared("UTF-8")).into()),
    ];
    let rewritings: [&[(&str, &str)]; 12] = [
        &[("<n:", "<"), ("</n:", "</"), ("xmlns:n=", "xmlns=")],
        &[
            ("<e:", "<w:"),
            ("</e:", "</w:"),
            ("xmlns:e=", "xmlns:w="),
            ("xmlns:m=", "xmlns:s="),
            ("m:", "s:"),
        ],
        &[("<n:Topic>m:", "<n:Topic xmlns:n1='urn:example:market'>n1:")],
        &[("><", ">\r\n\t<"), (">m:news<", ">\n  m:news\n  <")],
        &[
            (">m:news<", "><![CDATA[m:]]>ne<!-- x -->&#119;s<"),
            ("<n:Message>", "<n:Message><!-- y --><?z?>"),
        ],
        &[(
            "<n:Topic>",
            "<n:Topic dialect='http://www.ibm.com/xmlns/stdwip/web-services/WS-Topics/TopicExpression/simple'>",
        )],
        &[(
            "<n:Topic>",
            "<n:Topic n:Dialect=' http://docs.oasis-open.org/wsn/t-1/topicexpression/simple '>",
        )],
        &[("n:Topic", "Topic"), ("n:Message", "Message")],
        &[("<e:Header></e:Header>", "")],
        &[(
            "<e:Header>",
            "<e:Header><m:trace e:mustUnderstand='0'/><m:far e:mustUnderstand='1' e:actor='urn:example:gateway'/>",
        )],
        &[(
            "<e:Header>",
            "<e:Header><a:To e:mustUnderstand='1'>x</a:To><a:To>y</a:To><a:ReplyTo><a:Address>http://www.w3.org/2005/08/addressing/none</a:Address></a:ReplyTo>",
        )],
        &[("</n:Notify>", "<m:extension/></n:Notify>")],
    ];
    let rewrite = |edits: &[(&str, &str)]| {
        (XML, edits.iter().fold(clean(), |text, (old, new)| text.replace(old, new)).into_bytes())
    };
    for (content_type, bytes) in encodings.into_iter().chain(rewritings.map(rewrite)) {
        let (shown, answer) = (
            String::from_utf8_lossy(&bytes).into_owned(),
            post(&rig.broker(), content_type, bytes).await,
        );
        assert_eq!(answer.status, 202, "{shown}\n{}", answer.text);
        let message = next(&mut everything).await;
        let payload: jms_provider_soap::Xml = message.text().unwrap().parse().unwrap();
        assert_eq!(
            (payload.name().to_string(), payload.text()),
            (format!("{{{MARKET}}}text"), TEXT.into()),
            "{shown}"
        );
        assert_eq!(
            message.property::<String>("WSN_Topic").unwrap().unwrap(),
            topic("news").to_string(),
            "{shown}"
        );
    }
}

#[tokio::test]
async fn a_subscribe_is_understood_however_it_is_spelt() {
    let rig = Rig::new().await;
    let (dialect, nil) = (
        r#"Dialect=" http://docs.oasis-open.org/wsn/t-1/TopicExpression/Full ""#,
        r#"i:nil="true"/>"#,
    );
    let time = |text: &str| (nil, format!(">{text}</n:InitialTerminationTime>"));
    for (old, new) in [
        (dialect, String::new()),
        (
            dialect,
            r#"dialect="http://docs.oasis-open.org/wsn/2004/06/topicexpression/full""#.into(),
        ),
        (r#" Dialect="http://www.w3.org/TR/1999/REC-xpath-19991116""#, String::new()),
        ("m:stock//.|m:bond", "m:stock//. \n| m:bond".into()),
        (nil, "i:nil=' 1 '/>".into()),
        (nil, "/>".into()),
        time(" PT00H10M00S\n"),
        time("P1Y2M3DT4H5M6.7S"),
        time("2099-01-01T00:00:00"),
        time("2099-01-01T24:00:00.000+00:00"),
        time("9999-12-31T23:59:59.9999999Z"),
    ] {
        let mut inbox = Inbox::new().await;
        let answer =
            Sample::new("18").calling(&inbox.endpoint()).with(old, &new).to(&rig.broker()).await;
        assert_eq!(answer.status, 200, "{new}\n{}", answer.text);
        let quote = |path, price| {
            let price: jms_provider_soap::Xml =
                format!("<price xmlns='{MARKET}'>{price}</price>").parse().unwrap();
            Notification::new(Topic::new(MARKET, path).unwrap(), price)
        };
        Client::new()
            .notify(&rig.broker(), &[quote("bond", 20), quote("stock", 1), quote("stock/a", 30)])
            .await
            .unwrap();
        assert_eq!(inbox.next().await.payload.text().unwrap(), "30", "{new}");
        Client::new().unsubscribe(&answer.reference()).await.unwrap();
    }
}

#[tokio::test]
async fn old_and_unusual_http_is_served() {
    let (rig, body) = (Rig::new().await, clean());
    let (head, length) = ("Content-Type: text/xml\r\nConnection: close", body.len());
    for request in [
        format!("POST /broker HTTP/1.0\r\n{head}\r\nContent-Length: {length}\r\n\r\n{body}"),
        format!(
            "POST /broker/ HTTP/1.1\r\nHost: localhost\r\n{head}\r\nTransfer-Encoding: chunked\r\n\r\n3\r\n{}\r\n{:x}\r\n{}\r\n0\r\n\r\n",
            &body[..3],
            length - 3,
            &body[3..]
        ),
        format!(
            "POST http://localhost/broker HTTP/1.1\r\nHost: localhost\r\n{head}\r\nExpect: 100-continue\r\nContent-Length: {length}\r\n\r\n{body}"
        ),
    ] {
        let (mut stream, mut response) =
            (tokio::net::TcpStream::connect(rig.address()).await.unwrap(), String::new());
        stream.write_all(request.as_bytes()).await.unwrap();
        soon(stream.read_to_string(&mut response)).await.unwrap();
        assert!(response.contains(" 202 "), "{response}");
    }
}

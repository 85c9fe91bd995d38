//! The selector language, as a provider applies it to one sample message.

use super::kit::*;

struct Table {
    name: &'static str,
    rules: &'static str,
    selecting: &'static [&'static str],
    passing_over: &'static [&'static str],
    invalid: &'static [&'static str],
}

fn sample() -> Result<Message> {
    let mut message = Message::text("body").with_type("order").with_correlation_id("c-1");
    let properties: [(_, PropertyValue); 11] = [
        ("n", 7.into()),
        ("small", 100i8.into()),
        ("big", i64::MAX.into()),
        ("most", i32::MAX.into()),
        ("half", 0.5.into()),
        ("yes", true.into()),
        ("digit", "2".into()),
        ("word", "It's".into()),
        ("wild", "5%_x".into()),
        ("größe", "ü".into()),
        ("_$9", 1.into()),
    ];
    properties.into_iter().try_for_each(|(name, value)| message.set_property(name, value))?;
    Ok(message)
}

#[rustfmt::skip]
const TABLES: &[Table] = &[
    Table {
        name: "only_true_selects", rules: "SEL-1 SEL-2 SEL-3",
        selecting: &["", "  ", "TRUE", "n = 7 aNd NoT false", "n\t=\r\n7\u{c}"],
        passing_over: &["FALSE", "unset = 1", "N = 7", "word = 'it''s'", "n = 7 -- note"],
        invalid: &["n =", "n == 7", "(n = 7", "n = 7 /* note */", "7"],
    },
    Table {
        name: "literals", rules: "SEL-4 SEL-5 SEL-6",
        selecting: &[
            "word = 'It''s'", "yes = TRUE", "big = 9223372036854775807", "n = 0x7", "small = 0144",
            "n = 7L", "n > -9223372036854775808", "n = 7.", "half = .5", "half = 5e-1",
            "half = 0.5f", "half < 1.7976931348623157e308",
        ],
        passing_over: &["yes = FALSE", "small = 0100"],
        invalid: &["word = \"It's\"", "word = 'open", "big = 9223372036854775808", "n = 08"],
    },
    Table {
        name: "names", rules: "SEL-7 SEL-8 SEL-9",
        selecting: &[
            "größe = 'ü'", "_$9 = 1", "JMSDeliveryMode = 'NON_PERSISTENT'", "JMSPriority = 4",
            "JMSMessageID LIKE 'ID:%'", "JMSTimestamp > 1000000000000", "JMSType = 'order'",
            "JMSCorrelationID = 'c-1'", "unset IS NULL", "JMSXUnknown IS NULL",
        ],
        passing_over: &["JMSDeliveryMode = 'PERSISTENT'", "JMSPriority > 4", "JMSType IS NULL"],
        invalid: &["9n = 1", "between = 1", "escape IS NULL", "NULL = 1"],
    },
    Table {
        name: "arithmetic", rules: "SEL-11 SEL-12 DEC-16",
        selecting: &[
            "1 + n * 2 = 15", "(1 + n) * 2 = 16", "n - 2 - 1 = 4", "-n + 8 = 1", "n / 2 = 3",
            "n / 2.0 = 3.5", "small * small = 10000", "most + 1 < 0", "most + 1L > 0",
            "yes OR yes AND FALSE", "NOT n = 8",
        ],
        passing_over: &[
            "(yes OR yes) AND FALSE", "NOT yes AND FALSE", "n / 2 = 3.5", "n / 0 = 0",
            "NOT (n / 0 = 0)",
        ],
        invalid: &["n + = 7", "n % 2 = 1"],
    },
    Table {
        name: "types", rules: "SEL-10 SEL-13 SEL-14",
        selecting: &["digit = '2'", "digit <> '2 '", "yes <> FALSE", "NOT (digit = 2)", "n = 7.0"],
        passing_over: &["digit = 2", "digit <> 2", "digit > 1", "n = '7'", "n <> '7'", "yes = 1"],
        invalid: &["word > 'A'", "yes >= TRUE"],
    },
    Table {
        name: "unknown", rules: "SEL-15 SEL-19",
        selecting: &[
            "unset = 1 OR yes", "NOT (unset = 1 AND FALSE)", "yes", "n IS NOT NULL",
            "NOT (unset IS NOT NULL)",
        ],
        passing_over: &[
            "unset <> 1", "NOT (unset = 1)", "NOT (unset + 1 > 0)", "unset = 1 AND yes",
            "NOT (unset = 1 AND yes)", "NOT (unset = 1 OR FALSE)", "unset", "NOT unset", "n IS NULL",
        ],
        invalid: &["n IS 7"],
    },
    Table {
        name: "between_and_in", rules: "SEL-16 SEL-17",
        selecting: &[
            "n BETWEEN 7 AND 9", "n BETWEEN 5 AND 7", "n NOT BETWEEN 8 AND 9",
            "n NOT BETWEEN 1 AND 6", "digit IN ('1', '2')", "digit NOT IN ('1')",
        ],
        passing_over: &[
            "n BETWEEN 8 AND 9", "n NOT BETWEEN 7 AND 7", "digit IN ('3')", "unset IN ('1')",
            "unset NOT IN ('1')", "n IN ('7')", "n NOT IN ('8')",
        ],
        invalid: &["word BETWEEN 'A' AND 'Z'", "n IN (7)", "digit IN ()"],
    },
    Table {
        name: "like", rules: "SEL-18",
        selecting: &[
            "word LIKE 'I_''s'", "word LIKE '%s'", "word LIKE 'It''s%'", "word NOT LIKE 'I'",
            "größe LIKE '_'", "wild LIKE '5!%!_x' ESCAPE '!'",
        ],
        passing_over: &[
            "word LIKE 't%'", "word LIKE 'I.*'", "word LIKE '___'", "unset LIKE '%'",
            "word LIKE 'It!_s' ESCAPE '!'", "unset NOT LIKE 'x'",
        ],
        invalid: &["word LIKE 7", "word LIKE 'a' ESCAPE '!!'"],
    },
];

impl Table {
    fn verdicts(&self) -> Vec<(&'static str, bool)> {
        [pairs(self.selecting, &[true]), pairs(self.passing_over, &[false])].concat()
    }
}

pub(super) fn cases() -> Vec<Case> {
    let mut cases = vec![
        case!(an_error_gives_the_column, "SEL-2 DEC-16", QueueSelectors),
        case!(a_browser_checks_its_selector, "SEL-2", QueueSelectors, Browsing),
    ];
    for table in TABLES {
        let name = |place| format!("selectors::{}::{place}", table.name);
        let on_queue = Case::new(name("queue"), table.rules, |env| on_a_queue(env, table));
        let on_topic = Case::new(name("topic"), table.rules, |env| on_a_topic(env, table));
        cases.extend([on_queue.needing(QueueSelectors), on_topic.needing(TopicSelectors)]);
    }
    cases
}

async fn check_invalid(session: &dyn Session, from: &Destination, table: &Table) -> Checked {
    for selector in table.invalid {
        let made = session.create_consumer(Source::from(from).selector(*selector)).await;
        let refusal = made.err().map(|error| error.kind());
        ensure!(refusal == Some(InvalidSelector), "{selector:?} is invalid, and gave {refusal:?}");
    }
    Ok(())
}

async fn check_verdict(consumer: &mut dyn Consumer, selects: bool) -> Checked {
    let selected = consumer.try_receive().await?.into_delivery().is_some();
    let selector = consumer.source().selector_text().unwrap_or_default();
    ensure!(selected == selects, "{selector:?} should be {selects} of the sample");
    Ok(consumer.close().await?)
}

async fn on_a_queue(env: Env, table: &Table) -> Checked {
    let (session, queue) = (env.session(Auto).await?, env.queue("q")?);
    let options = SendOptions::new().to(&queue).non_persistent();
    let producer = session.create_producer_with(options).await?;
    producer.send(sample()?).await?;
    for (selector, selects) in table.verdicts() {
        let source = Source::from(&queue).selector(selector);
        check_verdict(&mut session.create_consumer(source).await?, selects).await?;
        if selects {
            producer.send(sample()?).await?;
        }
    }
    check_invalid(&*session, &queue, table).await
}

async fn on_a_topic(env: Env, table: &Table) -> Checked {
    let (session, topic, mut consumers) = (env.session(Auto).await?, env.topic("t")?, Vec::new());
    for (selector, selects) in table.verdicts() {
        let source = Source::from(&topic).selector(selector);
        consumers.push((session.create_consumer(source).await?, selects));
    }
    env.producer(SendOptions::new().to(&topic).non_persistent()).await?.send(sample()?).await?;
    for (mut consumer, selects) in consumers {
        check_verdict(&mut consumer, selects).await?;
    }
    check_invalid(&*session, &topic, table).await
}

async fn an_error_gives_the_column(env: Env) -> Checked {
    let source = Source::from(env.queue("q")?).selector("a = 1 AND");
    let error = env.consumer(Auto, source).await.refused(InvalidSelector)?.to_string();
    ensure!(error.contains("column 10") && error.contains("expected"), "{error:?} is vague");
    Ok(())
}

async fn a_browser_checks_its_selector(env: Env) -> Checked {
    let (session, broken) = (env.session(Auto).await?, BrowseOptions::new().selector("a ="));
    session.create_browser_with(&env.queue("q")?, broken).await.refused(InvalidSelector).map(drop)
}

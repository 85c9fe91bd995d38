//! `openapi.json` and the API agree.

use std::sync::LazyLock;

use crate::support::*;

static DOCUMENT: LazyLock<Value> =
    LazyLock::new(|| serde_json::from_str(include_str!("../../src/api/openapi.json")).unwrap());

fn resolved(node: &Value) -> &Value {
    node["$ref"].as_str().map_or(node, |path| DOCUMENT.pointer(&path[1..]).expect(path))
}

fn properties_of(schema: &Value) -> Vec<(&String, &Value)> {
    let schema = resolved(schema);
    let own = schema["properties"].as_object().into_iter().flatten();
    own.chain(schema["allOf"].as_array().into_iter().flatten().flat_map(properties_of)).collect()
}

fn check_value(value: &Value, schema: &Value) {
    let schema = resolved(schema);
    if let Some(choices) = schema["oneOf"].as_array() {
        return if !value.is_null() {
            check_value(value, &choices[0])
        };
    }
    let kinds: &[&str] = match value {
        Value::Null => &["null"],
        Value::Bool(_) => &["boolean"],
        Value::Number(number) if number.is_f64() => &["number"],
        Value::Number(_) => &["integer", "number"],
        Value::String(_) => &["string"],
        Value::Array(_) => &["array"],
        Value::Object(_) => &["object"],
    };
    let allowed = schema["type"].to_string();
    assert!(
        schema["type"].is_null() || kinds.iter().any(|kind| allowed.contains(kind)),
        "{value} is not {allowed}"
    );
    assert!(
        schema["enum"].as_array().is_none_or(|all| all.contains(value)),
        "{value} is not listed"
    );
    value.as_array().into_iter().flatten().for_each(|item| check_value(item, &schema["items"]));
    let properties = properties_of(schema);
    for (name, field) in value.as_object().into_iter().flatten().filter(|_| !properties.is_empty())
    {
        let (_, schema) = properties
            .iter()
            .find(|(known, _)| *known == name)
            .unwrap_or_else(|| panic!("{name} is not described"));
        check_value(field, schema);
    }
    for name in schema["required"].as_array().into_iter().flatten() {
        assert!(value.get(name.as_str().unwrap()).is_some(), "{value} lacks {name}");
    }
}

/// Fails unless the document describes this answer to this request.
pub(crate) fn check(method: &str, path: &str, reply: &Reply) {
    let parts: Vec<_> = path.split('?').next().unwrap().split('/').collect();
    let fits = |pattern: &str| {
        pattern.split('/').count() == parts.len()
            && pattern
                .split('/')
                .zip(&parts)
                .all(|(own, part)| own == *part || own.starts_with('{'))
    };
    let (_, item) = DOCUMENT["paths"]
        .as_object()
        .unwrap()
        .iter()
        .find(|(pattern, _)| fits(pattern))
        .expect(path);
    let status = if reply.status < 400 { reply.status.to_string() } else { "default".into() };
    let response = resolved(&item[method.to_lowercase()]["responses"][&status]);
    assert!(response.is_object(), "{method} {path} has no answer {status}");
    check_value(&reply.json, &response["content"]["application/json"]["schema"]);
}

#[tokio::test]
async fn each_operation_is_there_and_takes_its_parameters() {
    let rig = Rig::new("mem://").await;
    assert_eq!(rig.client.raw("GET", "/api/openapi.json", ()).await.is(200), *DOCUMENT);
    for (pattern, item) in DOCUMENT["paths"].as_object().unwrap() {
        let path: Vec<_> = pattern
            .split('/')
            .skip(2)
            .map(|part| if part.starts_with('{') { "1" } else { part })
            .collect();
        for (method, operation) in item.as_object().unwrap() {
            let parameters = operation["parameters"].as_array().into_iter().flatten().map(resolved);
            let query = parameters.filter(|one| one["in"] == "query").map(|one| {
                let name = one["name"].as_str().unwrap();
                let value = match name {
                    _ if one["schema"]["type"] == "boolean" => "false",
                    "sort" => "depth",
                    "selector" => "TRUE",
                    "reply_to" => "queue:r",
                    "wait" => "0",
                    _ => "1",
                };
                format!("{name}={value}")
            });
            let target = format!("{}?{}", path.join("/"), query.collect::<Vec<_>>().join("&"));
            let reply = rig.client.api(&method.to_uppercase(), &target, "{}").await;
            let error = reply.json["error"].as_str().unwrap_or_default();
            let complaints = ["nothing is at this path", "query", "parameter"];
            assert!(
                reply.status != 405 && !complaints.iter().any(|one| error.contains(one)),
                "{method} {target}: {reply:?}"
            );
        }
    }
}

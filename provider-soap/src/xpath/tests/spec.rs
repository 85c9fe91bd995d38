//! Answers that XPath 1.0 fixes.

use roxmltree::Document;

use super::{XPath, string, valid};

const ORDER: &str = "<?first one?><!--top--><r xmlns:p='urn:m' xmlns:q='urn:m' xml:lang='en-GB'>\
    <a i='1' q:j='2'><b>1</b><b>2</b></a>\
    <a i='3'><b>3</b>x<!--c--><?second?><q:c xml:lang='de'>4.5</q:c></a>\
    <d xmlns='urn:n'><e xmlns=''><f/></e></d>\
    <div>6</div></r>";

/// Each expression is evaluated at the root element, and converted to a string.
fn check(xml: &str, cases: &[(&str, &str)]) {
    let document = Document::parse(xml).unwrap();
    for (text, expected) in cases {
        assert_eq!(string(text, document.root_element()), *expected, "{text}");
    }
}

fn check_booleans(true_ones: &[&str], false_ones: &[&str]) {
    let document = Document::parse(ORDER).unwrap();
    for (texts, expected) in [(true_ones, true), (false_ones, false)] {
        for text in texts {
            let holds = valid(text).holds(document.root_element(), 10_000).unwrap();
            assert_eq!(holds, expected, "{text}");
        }
    }
}

#[test]
fn an_expression_can_be_shared_between_threads() {
    fn is_shareable<T: Clone + Send + Sync>() {}
    is_shareable::<XPath>();
}

#[test]
fn axes_count_positions_in_their_own_direction() {
    check(
        ORDER,
        &[
            ("count(/node())", "3"),
            ("count(/..)", "0"),
            ("count(//node())", "21"),
            ("count(descendant-or-self::*)", "11"),
            ("name(//f/ancestor::*[1])", "e"),
            ("name(//f/ancestor::*)", "r"),
            ("name((//f/ancestor::*)[1])", "r"),
            ("name(//f/ancestor-or-self::*[last() - 1])", "d"),
            ("div/preceding::b[1]", "3"),
            ("div/preceding::b[last()]", "1"),
            ("div/preceding-sibling::a[2]/@i", "1"),
            ("count(a[2]/b/preceding::*)", "3"),
            ("a[1]/following::*[2]", "3"),
            ("name(a/following-sibling::*[position() > 2])", "div"),
            ("count(//b/parent::a/self::a)", "2"),
        ],
    );
}

#[test]
fn axes_start_from_attributes_and_namespaces() {
    check(
        ORDER,
        &[
            ("name(a/@i/..)", "a"),
            ("count(a[1]/@i/ancestor-or-self::node())", "4"),
            ("name(a[1]/@i/following::*[1])", "b"),
            ("a[1]/namespace::p/following::b[1]", "1"),
            ("count(a[2]/@i/preceding::*)", "3"),
            ("count(//@*/following-sibling::node() | //@*/preceding-sibling::node())", "0"),
            ("count(//@*/node() | //@*/@* | //@*/namespace::* | //@*/descendant::node())", "0"),
            ("count(a/@i/self::*)", "0"),
            ("count((a | a/@i)/descendant-or-self::node())", "15"),
            ("name((a/b | a/@i | a/namespace::p)[1])", "p"),
            ("name((a/b | a/@i | a/namespace::p)[2])", "i"),
            ("name((a/b | a/@i | a/namespace::p)[3])", "b"),
            ("count(namespace::p[lang('en')] | a/@i[lang('en')])", "3"),
        ],
    );
}

#[test]
fn predicates_apply_in_turn() {
    check(
        ORDER,
        &[
            ("count(//b[1])", "2"),
            ("count((//b)[1])", "1"),
            ("count(//b[position() = 1])", "2"),
            ("count(//b[count(../b)])", "2"),
            ("count(//b[../b[last()] and position() = 1])", "2"),
            ("count(//b[position() = 1 and ../b])", "2"),
            ("/descendant::b[3]", "3"),
            ("a/b[. > 1][1]", "2"),
            ("a/b[1][. > 1]", "3"),
            ("count(a[0] | a[1.5] | a[-1] | a[0 div 0] | a[99999999999999999999999])", "0"),
            ("count(a['0'])", "2"),
            ("(div | a/b)[last()]", "6"),
            ("count((a | a)//b)", "3"),
            ("position() + last()", "2"),
        ],
    );
}

#[test]
fn names_are_matched_by_namespace_and_reported_as_written() {
    check(
        ORDER,
        &[
            ("name(//m:c)", "q:c"),
            ("name(//@m:*)", "q:j"),
            ("local-name(//@m:j)", "j"),
            ("namespace-uri(n:*)", "urn:n"),
            ("count(d | //c | //@j)", "0"),
            ("count(n:d/e/f)", "1"),
            ("namespace-uri(//e)", ""),
            ("name(@xml:lang)", "xml:lang"),
            ("count(@*)", "1"),
            ("count(n:d/namespace::*)", "4"),
            ("count(//e/namespace::*)", "3"),
            ("n:d/namespace::*[name() = '']", "urn:n"),
            ("namespace::xml", "http://www.w3.org/XML/1998/namespace"),
            ("count(namespace::m:* | /namespace::*)", "0"),
            ("name(/processing-instruction())", "first"),
            ("//processing-instruction('first')", "one"),
            ("count(//processing-instruction('second')[. = ''])", "1"),
            ("concat(name(/), name(//text()), name(//comment()), name(none))", ""),
            ("count(id('1') | id(a/@i)/b)", "0"),
        ],
    );
}

#[test]
fn text_nodes_are_whole_and_never_empty() {
    check(
        "<r>a<![CDATA[<b>]]>&amp;c<e><![CDATA[]]></e><!--no-->d<?no no?></r>",
        &[
            ("count(//text())", "2"),
            ("text()", "a<b>&c"),
            ("count(e/node())", "0"),
            ("/", "a<b>&cd"),
            ("comment()", "no"),
        ],
    );
}

#[test]
fn what_follows_an_element_comes_after_all_inside_it() {
    check(
        "<r><a><b>x</b></a>y</r><!--z-->",
        &[
            ("(text() | //b)[1]", "x"),
            ("(//node())[last()]", "z"),
            ("count(/comment()/preceding::*)", "3"),
        ],
    );
}

#[test]
fn tokens_and_operators_follow_the_grammar() {
    check(
        ORDER,
        &[
            ("div div div", "1"),
            ("div*div", "36"),
            ("* * *", "144"),
            ("div mod(4)", "2"),
            ("div -1", "5"),
            ("count(div-1 | or | and | text | node)", "0"),
            (" child :: div\t/\r\ntext ( ) ", "6"),
            ("1 + 2 * 3 - 4 - 1", "2"),
            ("8 div 2 div 2", "2"),
            ("1 or 0 and 0", "true"),
            ("3 > 2 > 1", "false"),
            ("0 = 1 < 0", "true"),
            ("- - '07'", "7"),
            ("---div | a/b", "-1"),
            ("1. + .5", "1.5"),
            ("concat(\"'\", '\"')", "'\""),
        ],
    );
}

#[test]
fn comparisons_convert_by_type() {
    check_booleans(
        &[
            "//b = 2",
            "//b != 2",
            "//b = '3'",
            "2 < //b",
            "//b >= '3'",
            "//b = //@i",
            "//b != //b",
            "//f = //processing-instruction()",
            "//b < //@i",
            "//@i <= //b",
            "//text() > //b",
            "a[1]/b != a[1]/b[1]",
            "none = false()",
            "none < true()",
            "div = true()",
            "'a' = true()",
            "'1.0' = 1",
            "true() > '0.5'",
            "0 div 0 != 0 div 0",
            "a != 0 div 0",
            "0 = -0",
            "lang('EN')",
            "lang('en-gb')",
            "//m:c[lang('de')]",
            "'0'",
            "/",
        ],
        &[
            "//b = 4",
            "//b = '2.0'",
            "3 < //b",
            "//b = div",
            "div != div",
            "//b > //@i[. = 3]",
            "none = none",
            "none != none",
            "none != ''",
            "none != //b",
            "'1.0' = '1'",
            "'a' < 'b'",
            "//comment() <= //comment()",
            "0 div 0 = 0 div 0",
            "div > true()",
            "lang('e')",
            "lang('')",
            "//m:c[lang('en')]",
            "0 div 0",
            "-0",
            "''",
        ],
    );
}

#[test]
fn numbers_are_read_and_written_without_exponents() {
    check(
        ORDER,
        &[
            ("number(' \t-1.50\n')", "-1.5"),
            ("concat(number('1e3'), number('+1'), number('-'), number('.'))", "NaNNaNNaNNaN"),
            (
                "concat(number(''), number('- 1'), number('Infinity'), number('\u{A0}1'))",
                "NaNNaNNaNNaN",
            ),
            ("1000000 * 1000000 * 1000000 * 1000", "1000000000000000000000"),
            ("12345678901", "12345678901"),
            ("1 div 10000000", "0.0000001"),
            ("1 div 3", "0.3333333333333333"),
            ("0.1 + 0.2", "0.30000000000000004"),
            ("9007199254740993.000000000000000001", "9007199254740994"),
            ("-0", "0"),
            ("1 div -0", "-Infinity"),
            ("concat(5 mod 2, 5 mod -2, -5 mod 2, -5 mod -2, 5 mod 0)", "11-1-1NaN"),
            ("concat(round(2.5), round(-2.5), round(1 div 0), round(0 div 0))", "3-2InfinityNaN"),
            ("1 div round(-0.5)", "-Infinity"),
            ("round(0.49999999999999994)", "0"),
            ("round(4503599627370497)", "4503599627370497"),
            ("concat(floor(-1.5), ceiling(-1.5), number(true()))", "-2-11"),
            ("sum(//b | //m:c)", "10.5"),
            ("1 div sum(none)", "Infinity"),
            ("sum(a)", "NaN"),
            ("count(//b[number() = 2])", "1"),
        ],
    );
}

#[test]
fn string_functions_count_characters() {
    check(
        "<r> é\t𝄞\n\n z\u{A0} </r>",
        &[
            ("substring('12345', 2)", "2345"),
            ("substring('12345', 1.5, 2.6)", "234"),
            ("substring('12345', 0, 3)", "12"),
            ("substring('12345', 0 div 0, 3)", ""),
            ("substring('12345', 1, 0 div 0)", ""),
            ("substring('12345', -42, 1 div 0)", "12345"),
            ("substring('12345', -1 div 0, 1 div 0)", ""),
            ("substring('12345', -1 div 0)", "12345"),
            ("substring('12345', 3, -1)", ""),
            ("substring(., 2, 3)", "é\t𝄞"),
            ("string-length()", "10"),
            ("normalize-space()", "é 𝄞 z\u{A0}"),
            ("substring-before('1999/04/01', '/')", "1999"),
            ("substring-after('1999/04/01', '19')", "99/04/01"),
            ("concat(substring-before('ab', ''), '|', substring-after('ab', ''))", "|ab"),
            ("concat(substring-before('ab', 'c'), substring-after('ab', 'c'))", ""),
            (
                "concat(contains('', ''), starts-with('', ''), starts-with('é', 'e'))",
                "truetruefalse",
            ),
            ("translate('bar', 'abc', 'ABC')", "BAr"),
            ("translate('--aaa--', 'abc-', 'ABC')", "AAA"),
            ("translate('aé𝄞ü', 'aéaé𝄞', '𝄞exy')", "𝄞eü"),
        ],
    );
}

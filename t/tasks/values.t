# The server reads the value that the client, or an earlier task, gave: in a path, a query, a form,
# JSON and a header.

use lib 't/lib';
use Test::Fanout;

# What the server got for a request.
sub sent {
    my $before = backend->requests->@*;
    fetch(@_);
    my $requests = backend->requests;
    return @$requests > $before ? $requests->[-1] : {};
}

run_blocks;

__DATA__

=== decoded text in a path: captures, named or copied, and $uri
--- http_config
    map $uri $mapped { ~^/map/(?<last>.+) $last; }
    map $uri $other  { ~^/(b)oth/ fixed; }
--- config
    location ~ ^/u/([^/]+)$       { fanout_task a http://$TEST_NGINX_BACKEND/users/$1; }
    location ~ ^/named/(?<id>.+)$ { fanout_task a http://$TEST_NGINX_BACKEND/users/$id; }
    location ~ ^/set/(?<id>.+)$   { set $copy $id; fanout_task a http://$TEST_NGINX_BACKEND/users/$copy; }
    location /rewrite/            { rewrite ^/rewrite/(.+) /elsewhere break; fanout_task a http://$TEST_NGINX_BACKEND/users/$1; }
    location /map/                { fanout_task a http://$TEST_NGINX_BACKEND/users/$mapped; }
    location ~ ^/both/(.+)$       { fanout_task a http://$TEST_NGINX_BACKEND/users/$1 "header=X-Other: $other"; }
    location /users/              { fanout_task a http://$TEST_NGINX_BACKEND$uri$is_args$args; }
--- scenario
for my $value ('what%3F', '%3Fa=1', '%3F', 'a%2541', '100%25', 'a%20b%23', 'a+b&c=d', '%D0%B0') {
    is sent("/$_/$value")->{target}, "/users/$value", "$_ $value" for qw(u named set rewrite map both users);
}
is sent('/users/a%3F?x=%2f&y=100%')->{target}, '/users/a%3F?x=%2f&y=100%';



=== the client's own bytes stay as they are
--- config
    location /raw/ { if ($request_uri !~ ^/raw(/.*)) { return 400; } fanout_task a http://$TEST_NGINX_BACKEND/new$1; }
    location /all/ { fanout_task a http://$TEST_NGINX_BACKEND$request_uri; }
    location /arg  { fanout_task a http://$TEST_NGINX_BACKEND/users/$arg_id/profile; }
--- scenario
for my $rest ('/a%40b', '/%d0%b0', "/\xd0\xb0", '/a%2Fb//c?x=%2f&y=100%') {
    is sent("/raw$rest")->{target}, "/new$rest";
    is sent("/all$rest")->{target}, "/all$rest";
}
is sent('/arg?id=a%2Fb?c')->{target}, '/users/a%2Fb%3Fc/profile', 'an argument cannot end the path';



=== a value is one field of a query
--- config
    set $more "&b=2";
    location ~ ^/capture/(.+) { fanout_task a http://$TEST_NGINX_BACKEND/?q=$1&z=1; }
    location /header          { fanout_task a http://$TEST_NGINX_BACKEND/?q=$http_v&z=1; }
    location /next            { fanout_task a http://$TEST_NGINX_BACKEND/?q=$request_uri&z=1; }
    location /arg             { fanout_task a http://$TEST_NGINX_BACKEND/?q=$arg_v&z=1; }
    location /part            { fanout_task a http://$TEST_NGINX_BACKEND/?q=id-$http_v; }
    location /suffix          { set $page "&page=$arg_page"; fanout_task a http://$TEST_NGINX_BACKEND/?$args$more$page; }
    location /fields          { fanout_task a http://$TEST_NGINX_BACKEND/?a=1$more&$args; }
--- scenario
is sent('/capture/a&b=c+d')->{target},                    '/?q=a%26b%3Dc%2Bd&z=1';
is sent('/capture/a%26b%2541')->{target},                 '/?q=a%26b%2541&z=1';
is sent('/header', headers => ['V: a&admin=1'])->{target}, '/?q=a%26admin=1&z=1';
is sent('/next?a=%41&b')->{target},                       '/?q=/next?a%3D%2541%26b&z=1';
is sent('/arg?v=a%26b+c')->{target},                      '/?q=a%26b+c&z=1';
is sent('/part', headers => ['V: &admin=1'])->{target},    '/?q=id-%26admin=1';
is sent('/suffix?x=1&page=a%20b&sig=YQ==')->{target},     '/?x=1&page=a%20b&sig=YQ==&b=2&page=a%20b';
is sent('/fields?c=3&d=4')->{target},                     '/?a=1&b=2&c=3&d=4';



=== a value is one field of a form
--- backend
'/find' => reply_json({ v => 'a&b=c +%41' })
--- config
    fanout_set_header Content-Type "application/x-www-form-urlencoded; charset=utf-8";
    location /header          { fanout_task a http://$TEST_NGINX_BACKEND/ method=POST body=v=$http_v; }
    location /name            { fanout_task a http://$TEST_NGINX_BACKEND/ method=POST body=$http_v=1; }
    location /arg             { fanout_task a http://$TEST_NGINX_BACKEND/ method=POST body=v=$arg_v; }
    location /copy            { set $copy $arg_v; fanout_task a http://$TEST_NGINX_BACKEND/ method=POST body=v=$copy; }
    location /item            { fanout_map $arg_v http://$TEST_NGINX_BACKEND/ method=POST body=v=$fanout_item; }
    location ~ ^/capture/(.+) { fanout_task a http://$TEST_NGINX_BACKEND/ method=POST body=v=$1; }
    location /whole           { fanout_task a http://$TEST_NGINX_BACKEND/ method=POST body=$request_body&$args; }
    location /set {
        fanout_task find http://$TEST_NGINX_BACKEND/find;
        fanout_set  $v find /v;
        fanout_task a http://$TEST_NGINX_BACKEND/ method=POST body=v=$v after=find;
    }
--- scenario
my $encoded = 'a%26b%3Dc%20%2B%2541';
is sent($_, headers => ['V: a&b=c +%41'])->{body}, "v=$encoded", $_
    for '/header', '/set', "/capture/$encoded", map {"/$_?v=$encoded"} qw(arg copy item);
is sent('/name', headers => ['V: a&b'])->{body}, 'a%26b=1';
is sent('POST /whole?c=%26', body => 'a=1&b=2')->{body}, 'a=1&b=2&c=%26';



=== outside a JSON string, a value is written as JSON
--- backend
'/find' => sub ($request) { reply_json(qq({"v":$request->{headers}{'x-value'}})) }
--- config
    location /set {
        fanout_task find http://$TEST_NGINX_BACKEND/find "header=X-Value: $http_v";
        fanout_set  $v find /v;
        fanout_task a http://$TEST_NGINX_BACKEND/ method=POST 'body={"user":$v,"text":"$v"}' after=find;
    }
    location /items {
        fanout_task find http://$TEST_NGINX_BACKEND/find "header=X-Value: $http_v";
        fanout_set  $v find /v;
        fanout_map  $v http://$TEST_NGINX_BACKEND/ method=POST 'body=[$fanout_item]' after=find name=each;
        fanout_concurrency 1;
    }
    location /header { fanout_task a http://$TEST_NGINX_BACKEND/ method=POST 'body={"n":$http_v}'; }
    location /whole  { fanout_task a http://$TEST_NGINX_BACKEND/ method=POST body=$request_body; }
--- scenario
for (
    [ '{"name":"Ann"}', '{"user":{"name":"Ann"},"text":"{\"name\":\"Ann\"}"}' ],
    [ '[1.10, "a"]',    '{"user":[1.10, "a"],"text":"[1.10, \"a\"]"}' ],
    [ '"A\"nn"',        '{"user":"A\"nn","text":"A\"nn"}' ],
    [ '"true"',         '{"user":"true","text":"true"}' ],
    [ '"42"',           '{"user":42,"text":"42"}' ],
    [ 'false',          '{"user":false,"text":"false"}' ],
) {
    is sent('/set', headers => ["V: $_->[0]"])->{body}, $_->[1];
}

fetch '/items', headers => ['V: [{"a":"b"},"c",1]'];
is_deeply [ map { $_->{body} } backend->requests->@[ -3 .. -1 ] ], [ '[{"a":"b"}]', '["c"]', '[1]' ];

is sent('/header', headers => ["V: $_->[0]"])->{body}, $_->[1]
    for [ 42, '{"n":42}' ], [ 'Ann', '{"n":"Ann"}' ], [ '1,"admin":true', '{"n":"1,\"admin\":true"}' ];
is sent('POST /whole', body => '{"a": "b"}')->{body}, '{"a": "b"}';



=== JSON that was written on several lines fits in a header
--- backend
'/find' => reply_json(qq({"v": {\r\n"a": "b\\n"\n}}))
--- config
    location / {
        fanout_task find http://$TEST_NGINX_BACKEND/find;
        fanout_set  $v find /v;
        fanout_task a http://$TEST_NGINX_BACKEND/ "header=X-Value: $v" after=find;
    }
--- request
GET /
--- received
{}, { headers => { 'x-value' => '{"a": "b\n"}' } }



=== if= takes JSON's false, null and a missing value for absent
--- backend
'/find' => sub ($request) { reply_json($request->{headers}{'x-value'}) }
--- config
    location /one {
        fanout_task find http://$TEST_NGINX_BACKEND/find "header=X-Value: $http_v";
        fanout_set  $v find /v;
        fanout_task a http://$TEST_NGINX_BACKEND/ if=$v after=find;
    }
    location /items {
        fanout_task find http://$TEST_NGINX_BACKEND/find "header=X-Value: $http_v";
        fanout_set  $v find /v;
        fanout_map  $v http://$TEST_NGINX_BACKEND/ if=$fanout_item after=find name=each;
    }
--- scenario
my $keys = sub ($path, $body) { report_keys fetch($path, headers => ["V: $body"])->{body} };
is_deeply $keys->('/one', $_), ['find'],        $_ for '{}', map {qq({"v":$_})} qw(false null 0 "");
is_deeply $keys->('/one', $_), [ 'find', 'a' ], $_ for map {qq({"v":$_})} qw(true "false" 1 []);
is_deeply $keys->('/items', '{"v":[false,true]}'), [ 'find', 'each/true' ];



=== a list from the path is decoded once
--- config
    location ~ ^/list/(.+) { fanout_map $1 http://$TEST_NGINX_BACKEND/$fanout_item; }
--- scenario
is_deeply report_keys(fetch('/list/a+b,c')->{body}),         [ 'a+b', 'c' ];
is_deeply report_keys(fetch('/list/a+b,%2541,c%20d')->{body}), [ 'a+b', '%41', 'c d' ];



=== an argument is decoded once where it becomes data, and stays as it is in a header
--- config
    location /json    { fanout_task a http://$TEST_NGINX_BACKEND/ method=POST 'body={"q":"$arg_q"}' "header=X-Q: $arg_q"; }
    location /bare    { fanout_task a http://$TEST_NGINX_BACKEND/ method=POST 'body=[$arg_q]'; }
    location /copy    { set $q $arg_q; fanout_task a http://$TEST_NGINX_BACKEND/ method=POST 'body={"q":"$q"}'; }
    location /rewrite { set $q $arg_q; rewrite ^ /x? break; fanout_task a http://$TEST_NGINX_BACKEND/ method=POST 'body={"q":"$q"}'; }
    location /args    { fanout_task a http://$TEST_NGINX_BACKEND/ method=POST 'body={"q":"$args"}'; }
    location /path    { fanout_task a http://$TEST_NGINX_BACKEND/users/$arg_q; }
    location /program { fanout_task a http://$TEST_NGINX_BACKEND/; fanout_format jq '[$arg_q, $args]'; }
--- scenario
my $query = 'q=caf%C3%A9+au+%22lait%22%2B%2541';
is sent("$_?$query")->{body}, qq({"q":"caf\xc3\xa9 au \\"lait\\"+%41"}), $_ for qw(/json /copy /rewrite);
is sent("/json?$query")->{headers}{'x-q'}, $query =~ s/q=//r;
is sent("/args?$query")->{body}, qq({"q":"$query"}), 'the whole query is no argument';
is sent('/bare?q=1%2C2')->{body}, '[1,2]';
is sent('/bare?q=1%5D%2C%5B2')->{body}, '["1],[2"]';
is sent('/path?q=a+b%2Bc')->{target}, '/users/a%20b%2Bc';
is_deeply fetch_json("/program?$query"), [ qq(caf\x{e9} au "lait"+%41), $query ];
is fetch_json('/json?q=%FF')->{results}{a}{error}, 'invalid';



=== a decoded argument cannot change the shape of a body that is not JSON
--- config
    location / { fanout_task a http://$TEST_NGINX_BACKEND/ method=POST body=($arg_q) "header=Content-Type: $http_type"; }
--- scenario
my %body = (
    'text/plain'                      => qq{(<a "b">\n)},
    'application/soap+xml'            => qq{(&#60;a &#34;b&#34;&#62;\n)},
    'application/x-ndjson'            => q{(<a \"b\">\n)},
    'multipart/form-data; boundary=b' => undef,
);
is sent('/?q=%3Ca+%22b%22%3E%0A', headers => ["Type: $_"])->{body}, $body{$_}, $_ for sort keys %body;



=== half a surrogate pair is one U+FFFD, by a pointer, a program or a batch
--- config
    location /pointer { fanout_set $n $request_body /note;  fanout_task a http://$TEST_NGINX_BACKEND/ method=POST 'body={"note":"$n"}'; }
    location /program { fanout_set $n $request_body .note;  fanout_task a http://$TEST_NGINX_BACKEND/ method=POST 'body={"note":"$n"}'; }
    location /object  { fanout_set $n $request_body '{note}'; fanout_task a http://$TEST_NGINX_BACKEND/ method=POST body=$n; }
    location /batch   { fanout_batch http://$TEST_NGINX_BACKEND; }
--- scenario
my ($cut, $mended) = ('"cut \ud83d\ud83d\ude00 \ude00"', "cut \xef\xbf\xbd\xf0\x9f\x98\x80 \xef\xbf\xbd");
is sent("POST $_", body => qq({"note": $cut}))->{body}, qq({"note":"$mended"}), $_ for qw(/pointer /program /object);
my $item = qq({"id": "1", "method": "POST", "url": "/", "headers": {"Content-Type": "text/plain"}, "body": $cut});
is sent('POST /batch', body => qq({"requests": [$item]}))->{body}, $mended;

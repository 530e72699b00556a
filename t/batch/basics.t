# fanout_batch: the JSON batch format of OData and Microsoft Graph.

use lib 't/lib';
use Test::Fanout;
use Test::Fanout::Formats;

run_blocks;

__DATA__

=== items run side by side, and fast, hanging, fast are answered in that order
--- backend
'/fast' => [ gather(3), reply_json({ n => 1 }, 201, 'ETag: "v1"') ],
'/hang' => [ gather(3), hang ]
--- config
    location /batch { fanout_batch http://$TEST_NGINX_BACKEND; fanout_timeout 1s; }
--- scenario
my $fast = { status => 201, body => { n => 1 }, headers => { etag => '"v1"', 'Content-Type' => 'application/json' } };
matches batch([ item(z => '/fast'), item(y => '/hang'), item(x => 'fast') ]), [
    { id => 'z', %$fast },
    { id => 'y', status => 504, body => { error => { code => 'timeout', message => qr/\w/ } } },
    { id => 'x', %$fast },
];



=== request bodies are JSON, text or base64url, by their type
--- backend
'*' => reply(204)
--- config
    location /batch { fanout_batch http://$TEST_NGINX_BACKEND; fanout_concurrency 1; }
--- scenario
my @cases = (
    [ undef,                       { a => [1] },    '{"a":[1]}' ],
    [ 'application/json',          'text',          '"text"' ],
    [ 'Application/Problem+JSON',  [1],             '[1]' ],
    [ 'text/plain; charset=utf-8', "\x{e9}\n\"q\"", "\xc3\xa9\n\"q\"" ],
    [ 'image/png',                 '-_8',           "\xfb\xff" ],
    [ 'image/png',                 '+/8=',          "\xfb\xff" ],
);
batch [ map { item($_, '/', method => 'PUT', body => $cases[$_][1], headers => { 'CONTENT-type' => $cases[$_][0] }) } keys @cases ];
matches backend->requests,
    [ map { +{ body => $_->[2], headers => { 'content-type' => $_->[0] // 'application/json' } } } @cases ];



=== response bodies are JSON, text or base64url, by their type
--- backend
'/json'   => reply(200, '{"a":1}', 'Content-Type: application/hal+json'),
'/text'   => reply(404, "\xc3\xa9\n", 'Content-Type: text/html; charset=utf-8'),
'/binary' => reply(200, "\xfb\xff", 'Content-Type: image/png'),
'/ascii'  => reply(200, 'abc', 'Content-Type: application/octet-stream'),
'/none'   => reply(302, '', 'Location: /elsewhere', 'Keep-Alive: timeout=5')
--- config
    location /batch { fanout_batch http://$TEST_NGINX_BACKEND; }
--- scenario
matches batch([ map { item($_, $_) } qw(json text binary ascii none) ]), [
    { body   => { a => 1 } },
    { status => 404, body => "\x{e9}\n" },
    { body   => qr/^-_8=?$/, headers => { 'content-type' => 'image/png' } },
    { body   => 'YWJj' },
    { status => 302, body => undef, headers => { location => '/elsewhere', 'keep-alive' => undef } },
];



=== a method is read in any letter case, an id in its own, and a URL as people write it
--- config
    location /batch { fanout_batch http://$TEST_NGINX_BACKEND/v1/; }
--- scenario
matches batch([
    item(a => 'users/7', method => 'patch', body => {}),
    item(A => "/users?\$filter=name eq 'Zo\x{eb}'&x=a%2Fb", method => 'Delete', headers => { 'X-Trace' => 'on' }),
]), [
    { id => 'a', body => { method => 'PATCH', target => '/v1/users/7' } },
    { id => 'A', body => { method => 'DELETE', headers => { 'x-trace' => 'on' },
        target => q(/v1/users?$filter=name%20eq%20'Zo%C3%AB'&x=a%2Fb) } },
];



=== dependsOn orders items, and a failed dependency is a 424
--- backend
'/missing' => reply(404),
'/reset'   => reset_connection
--- config
    location /batch { fanout_batch http://$TEST_NGINX_BACKEND; fanout_concurrency 1; }
--- scenario
is_deeply statuses(batch [ item(3, '/3', dependsOn => [qw(1 2)]), item(2, '/2', dependsOn => ['1']), item(1, '/1') ]), [ (200) x 3 ];
is_deeply [ map { $_->{path} } backend->requests->@* ], [qw(/1 /2 /3)];

my $error = { error => { code => qr/\w/, message => qr/\w/ } };
matches batch([
    item(a => '/missing'), item(b => '/never', dependsOn => ['a']), item(c => '/never', dependsOn => ['b']),
    item(d => '/reset'),   item(e => '/never', dependsOn => ['d']),
    item(f => '/../out'),  item(g => '/never', dependsOn => ['f']),
]), [ { status => 404 }, map { +{ status => $_, body => $error } } 424, 424, 502, 424, 403, 424 ];
is_deeply backend->requests('/never'), [];



=== a batch ignores the policy and every format but ndjson
--- backend
'/bad'  => reply(500),
'/slow' => [ delay(0.02), reply(200) ]
--- config
    fanout_require 1;
    location /cancel { fanout_batch http://$TEST_NGINX_BACKEND; fanout_stragglers cancel; fanout_format raw; }
    location /detach { fanout_batch http://$TEST_NGINX_BACKEND; fanout_stragglers detach; fanout_format merge; }
--- scenario
for my $to (qw(/cancel /detach)) {
    is_deeply statuses(batch [ item(1, '/'), item(2, '/slow') ], to => $to), [ 200, 200 ];
    is_deeply statuses(batch [ item(1, '/bad') ], to => $to), [500];
}
is_deeply batch([], to => '/cancel'), [], 'an empty batch';



=== ndjson streams the items as they end
--- backend
'/held' => [ gate, reply_json("{\n}") ]
--- config
    location /batch { fanout_batch http://$TEST_NGINX_BACKEND; fanout_format ndjson; }
--- scenario
my $client = post_batch [ item(slow => '/held'), item(quick => '/quick') ];
matches next_line($client), { id => 'quick', status => 200, body => { target => '/quick' } };
backend->release;
matches next_line($client), { id => 'slow', status => 200, body => {} };
matches next_line($client), { done => true, status => 200 };
is post_batch('{')->response->{status}, 400;



=== only POST
--- config
    location /batch { fanout_batch http://$TEST_NGINX_BACKEND; }
--- scenario
matches fetch("$_ /batch", body => encode_json { requests => [ item(1, '/') ] }),
    { status => 405, headers => { allow => 'POST' }, body => qr/"error"/ }, $_ for qw(GET PUT);
is backend->stats->{requests}, 0;



=== a batch inside a batch is stopped by fanout_max_depth
--- config
    location /batch { fanout_batch http://127.0.0.1:$TEST_NGINX_SERVER_PORT; }
--- scenario
my $inner = { requests => [] };
matches batch([ item(1, '/batch', method => 'POST', body => $inner, headers => { 'Fanout-Depth' => '0' }) ]),
    [ { status => 508, body => { error => { message => qr/fanout_max_depth/ } } } ];



=== retries and limits apply to each item
--- backend
'/flaky' => in_turn(reply(503), reply(200)),
'/busy'  => reply(503),
'/large' => reply(200, 'x' x 2000)
--- config
    location /batch { fanout_batch http://$TEST_NGINX_BACKEND; fanout_retries 1; fanout_max_body 1k; fanout_success 2xx 503; }
    location /plain { fanout_batch http://$TEST_NGINX_BACKEND; fanout_retries 1; fanout_max_body 1k; }
--- scenario
matches batch([ item(1, '/flaky'), item(2, '/busy', method => 'post'), item(3, '/large') ], to => '/plain'),
    [ { status => 200 }, { status => 503 }, { status => 502, body => { error => { code => 'too_large' } } } ];
is scalar backend->requests('/busy')->@*, 1, 'a POST is sent once';
is_deeply statuses(batch [ item(1, '/busy'), item(2, '/', dependsOn => ['1']) ]), [ 503, 200 ], 'fanout_success decides dependsOn';



=== when the client leaves, a batch that writes goes on and one that reads does not
--- backend
'/held' => [ gate, reply(200) ]
--- config
    location /batch { fanout_batch http://$TEST_NGINX_BACKEND; }
--- scenario
my $requests;
for my $method (qw(PUT GET)) {
    my $client = post_batch [ item(1, '/held'), item(2, '/then', method => $method, dependsOn => ['1']) ];
    backend->wait_for(requests => ++$requests);
    $client->reset;
}
backend->wait_for(closed_by_peer => 1);
backend->release;
backend->wait_for(requests => 3);
matches backend->requests('/then'), [ { method => 'PUT' } ];



=== over HTTP/2, to an upstream whose servers share the items
--- needs: nginx->built_with('http_v2')
--- fleet: 2
--- config
    location /batch { fanout_batch http://fleet/api allow=http://fleet/public; }
--- scenario
my $client = http2_client;
my $stream = $client->request('POST /batch', headers => [ 'Cookie: a=1', 'Cookie: b=2' ],
    body => encode_json { requests => [ map { item($_, '/') } 1 .. 4 ] });
my %served;
$served{"$_->{body}{server} $_->{body}{headers}{cookie}"}++ for decode_json($client->response($stream)->{body})->{responses}->@*;
is_deeply \%served, { map { ("$_ a=1; b=2" => 2) } backend->fleet };

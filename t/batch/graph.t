# What Microsoft Graph's clients send and can read. t/peers/graph.t runs some of them.

use lib 't/lib';
use Test::Fanout;
use Test::Fanout::Formats;

run_blocks;

__DATA__

=== dialect=graph reads every body that is not JSON as base64
--- backend
'*' => reply(204)
--- config
    location /batch { fanout_batch http://$TEST_NGINX_BACKEND dialect=graph; fanout_concurrency 1; }
--- scenario
my @cases = (
    [ 'text/plain',                  'aGVsbG8=',   'hello' ],
    [ 'text/csv; charset=latin1',    '6Q==',       "\xe9" ],
    [ 'image/png',                   '+/8=',       "\xfb\xff" ],
    [ 'application/json',            { a => 1 },   '{"a":1}' ],
    [ 'application/json',            'aGVsbG8=',   '"aGVsbG8="' ],
    [ 'application/json',            'MTIz',       '"MTIz"' ],
    # From .NET or Python, and from JavaScript.
    [ 'application/json-patch+json', 'WzEsIDJd',   '[1, 2]' ],
    [ 'application/octet-stream',    { a => [1] }, '{"a":[1]}' ],
    [ 'application/json',            '',           '' ],
    [ 'text/plain',                  12,           '12' ],
);
batch [ map { item($_, '/', method => 'PUT', body => $cases[$_][1], headers => { 'Content-Type' => $cases[$_][0] }) } keys @cases ];
matches backend->requests, [ map { +{ body => $_->[2], headers => { 'content-type' => $_->[0] } } } @cases ];

my $plain = item(odd => '/', method => 'PUT', body => 'two words', headers => { 'Content-Type' => 'text/plain' });
matches post_batch([$plain])->response, { status => 400, body => qr/odd.*base64/ };



=== and writes it so, with each header as one string, in both formats
--- backend
'/json'   => reply(200, '{"a":1}', 'Content-Type: application/json', 'Set-Cookie: a=1', 'Set-Cookie: b=2'),
'/text'   => reply(200, 'hello', 'Content-Type: text/plain'),
'/latin1' => reply(200, "\xe9", 'Content-Type: text/plain; charset=latin1'),
'/photo'  => reply(200, "\xfb\xff", 'Content-Type: image/png'),
'/broken' => reply(502, 'oops', 'Content-Type: application/json')
--- config
    fanout_concurrency 1;
    location /batch { fanout_batch http://$TEST_NGINX_BACKEND dialect=graph; }
    location /lines { fanout_batch http://$TEST_NGINX_BACKEND dialect=graph; fanout_format ndjson; }
--- scenario
my @items    = map { item($_, "/$_") } qw(json text latin1 photo broken ..);
my @expected = (
    { body => { a => 1 }, headers => { 'set-cookie'   => 'a=1, b=2' } },
    { body => 'aGVsbG8=', headers => { 'content-type' => 'text/plain' } },
    { body => '6Q==',     headers => { 'content-type' => 'text/plain; charset=latin1' } },
    { body => '+/8=',     headers => { 'content-type' => 'image/png' } },
    { body => 'b29wcw==', headers => { 'content-type' => 'text/plain; charset=utf-8' } },
    { body => { error => { code => 'forbidden' } } },
);
matches batch(\@items), \@expected;
matches [ map { decode_json $_ } split /\n/, post_batch(\@items, to => '/lines')->response->{body} ], [ @expected, { failed => 2 } ];



=== the spellings of the Go, Java and .NET clients
--- config
    location /batch { fanout_batch http://$TEST_NGINX_BACKEND dialect=graph; fanout_concurrency 1; }
--- scenario
is_deeply statuses(batch q({"requests":[
    {"id":"go","method":"GET","url":"/me?%24select=id","headers":{},"body":null,"dependsOn":[]},
    {"id":"java","url":"/me","method":"PATCH","body":{"a":1},
     "headers":{"content-type":"application/json","Content-Type":"application/json; charset=utf-8"}},
    {"id":".NET","url":"/users/a#EXT#@b?$filter=name eq '100%'","method":"PUT","body":"aGk=",
     "headers":{"Content-Type":"text/plain","Content-Length":"9","Accept":""}}]})), [ (200) x 3 ];
matches backend->requests, [
    { target => '/me?%24select=id', body => '' },
    { headers => { 'content-type' => 'application/json' }, body => '{"a":1}' },
    { target => q(/users/a%23EXT%23@b?$filter=name%20eq%20'100%25'), body => 'hi' },
];

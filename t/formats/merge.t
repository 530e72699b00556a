# fanout_format merge: the JSON bodies as one document.

use lib 't/lib';
use Test::Fanout;
use Test::Fanout::Formats;

run_blocks;

__DATA__

=== objects merge by key, arrays join, and otherwise the later wins
--- backend
'*' => sub ($request) { reply_json($request->{headers}{'x-body'} // '') }
--- config
    location / {
        fanout_task a http://$TEST_NGINX_BACKEND/ "header=X-Body: $http_a";
        fanout_task b http://$TEST_NGINX_BACKEND/ "header=X-Body: $http_b";
        fanout_format merge;
    }
--- scenario
for (
    [ '{"z":1}',                   '{"a":2}',                   '{"z":1,"a":2}' ],
    [ '{"u":{"x":1,"y":{"p":1}}}', '{"u":{"y":{"q":2},"x":3}}', '{"u":{"x":3,"y":{"p":1,"q":2}}}' ],
    [ '[1,2]',                     '[2,3]',                     '[1,2,2,3]' ],
    [ '{"l":[{"a":1}]}',           '{"l":[{"b":2}]}',           '{"l":[{"a":1},{"b":2}]}' ],
    [ '[]',                        '[1]',                       '[1]' ],
    [ '[1]',                       '[ ]',                       '[1]' ],
    [ '{"k":{"a":1}}',             '{"k":[1]}',                 '{"k":[1]}' ],
    [ '{"k":{"a":1}}',             '{"k":null}',                '{"k":null}' ],
    [ '{"k":1}',                   '{"k":{"a":1}}',             '{"k":{"a":1}}' ],
    [ '{"a":[1]}',                 '{"\u0061":[2]}',            '{"a":[1,2]}' ],
    [ '{"a":1}',                   '',                          '{"a":1}' ],
    [ '',                          '[1]',                       '[1]' ],
    [ '{"a":1}',                   'null',                      '{"a":1}' ],
    [ '{"a":1}',                   '[]',                        '{"a":1}' ],
    [ '[1]',                       '{ }',                       '[1]' ],
    [ '[1]',                       '""',                        '[1]' ],
) {
    my ($first, $second, $merged) = @$_;
    is fetch('/', headers => [ "A: $first", "B: $second" ])->{body} =~ s/\s//gr, $merged, "$first + $second";
}



=== a body of another kind fails its task, whichever answer comes first
--- backend
'/object' => [ gate('object'), reply_json('{"kept":1}') ],
'/array'  => [ gate('array'),  reply_json('[1]') ]
--- config
    location /        { fanout_map object,array http://$TEST_NGINX_BACKEND/$fanout_item; fanout_format merge; }
    location /metrics { fanout_metrics; }
--- scenario
for my $order ([qw(object array)], [qw(array object)]) {
    my $client = start('/');
    backend->wait_for(in_flight => 2);
    backend->release($_, 1) && sleep 0.02 for @$order;
    matches $client->json->{results},
        { object => { ok => true }, array => { error => 'protocol', message => qr/an array, which cannot be merged with an object/ } };
}
is nginx->log_lines(qr/fanout task "array" failed: protocol: $TEST_NGINX_BACKEND: /), 2;
matches samples(fetch('/metrics')->{body}), { map { (qq(fanout_tasks_total{location="/",outcome="$_"}) => 2) } qw(ok protocol) };



=== such a body does not count towards a quorum, and an optional one never sets the kind
--- backend
'/array' => reply_json('[1]'),
'*'      => sub ($request) { reply_json({ $request->{path} => 1 }) }
--- config
    fanout_format merge;
    add_header X-Failed $fanout_failed_tasks;
    location /quorum {
        fanout_map a,array,b,c http://$TEST_NGINX_BACKEND/$fanout_item;
        fanout_require 2;
        fanout_stragglers cancel;
        fanout_concurrency 1;
    }
    location /optional {
        fanout_task extra http://$TEST_NGINX_BACKEND/array optional;
        fanout_task main  http://$TEST_NGINX_BACKEND/a;
    }
--- scenario
matches fetch('/quorum'),   { status => 200, body => qq({"/a":1,"/b":1}\n), headers => { 'x-failed' => 'array' } };
matches fetch('/optional'), { status => 200, body => qq({"/a":1}\n), headers => { 'x-failed' => 'extra', 'cache-control' => 'no-store' } };



=== no body is rejected for one that the quorum then leaves out
--- backend
'/a'     => [ gate, reply_json({ a => 1 }) ],
'/array' => reply_json('[1]'),
'/b'     => reply_json({ b => 1 }),
'/last'  => hang
--- config
    location / {
        fanout_map a,array,b,last http://$TEST_NGINX_BACKEND/$fanout_item;
        fanout_require 2;
        fanout_stragglers cancel;
        fanout_concurrency 2;
        fanout_format merge;
    }
--- scenario
my $client = start '/';
backend->wait_for(requests => 4);
backend->release;
matches $client->response, { status => 200, body => qq({"a":1,"b":1}\n) };



=== the bytes are the same whichever answer comes first
--- backend
'/a' => [ gate('a'), reply_json('{"same":"a","list":["a"],"a":1}') ],
'/b' => [ gate('b'), reply_json('{"b":1,"list":["b"],"same":"b"}') ]
--- config
    location / { fanout_map a,b http://$TEST_NGINX_BACKEND/$fanout_item; fanout_format merge; }
--- scenario
my @bodies;
for my $order ([qw(a b)], [qw(b a)]) {
    my $client = start('/');
    backend->wait_for(in_flight => 2);
    backend->release($_, 1) && sleep 0.02 for @$order;
    push @bodies, $client->response->{body};
}
is $bodies[0], $bodies[1];
is $bodies[0] =~ s/\s//gr, '{"same":"b","list":["a","b"],"a":1,"b":1}';



=== a body is judged by its content, and only successes are merged
--- backend
'/plain' => reply(200, '{"plain":1}', 'Content-Type: text/plain'),
'/bom'   => reply_json(qq(\xef\xbb\xbf{\r\n  "bom": "\xc3\xa9"\r\n}\r\n)),
'/bad'   => reply_json({ error => 'oops' }, 500),
'/page'  => reply_json('<html>')
--- config
    location / {
        fanout_map plain,bom,bad,page http://$TEST_NGINX_BACKEND/$fanout_item;
        fanout_require 2;
        fanout_format merge;
    }
--- request
GET /
--- response_headers_like
Content-Type: application/json.*
Cache-Control: no-store
--- scenario
is_deeply decode_json(answer), { plain => 1, bom => "\x{e9}" };



=== a body that is not JSON, or is nested too deeply, fails its task
--- backend
'/good'  => reply_json('[' x 30 . ']' x 30),
'/page'  => reply(200, '<html>'),
'/twice' => reply_json('{} {}'),
'/deep'  => reply_json('[' x 100_000 . ']' x 100_000)
--- config
    location / { fanout_map good,page,twice,deep http://$TEST_NGINX_BACKEND/$fanout_item; fanout_format merge; }
--- request
GET /
--- error_code: 502
--- json
results => {
    good  => { ok => true,  body  => undef },
    page  => { ok => false, error => 'protocol', body => undef },
    twice => { ok => false, error => 'protocol' },
    deep  => { ok => false, error => qr/^(protocol|too_large)$/, message => qr/nest|deep/ },
}



=== a body that is not JSON does not win a race
--- backend
'/page' => reply(200, '<html>'),
'/good' => reply_json({ good => 1 })
--- config
    location / {
        fanout_map page,good http://$TEST_NGINX_BACKEND/$fanout_item;
        fanout_require 1;
        fanout_stragglers cancel;
        fanout_concurrency 1;
        fanout_format merge;
    }
--- request
GET /
--- json
good => 1



=== 200,000 keys from 100 bodies all arrive
--- backend
'*' => sub ($request) { reply_json('{"all":{' . join(',', map {qq("$request->{path}/$_":0)} 1 .. 2000) . '}}') }
--- config
    location / { fanout_map $arg_do http://$TEST_NGINX_BACKEND/$fanout_item; fanout_format merge; }
--- scenario
my @keys = fetch('/?do=' . join ',', 1 .. 100)->{body} =~ m{"(/\d+/\d+)"}g;
is scalar @keys, 200_000;
is_deeply [ @keys[ 0, 2000, -1 ] ], [qw(/1/1 /2/1 /100/2000)];

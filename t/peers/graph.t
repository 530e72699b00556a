# Microsoft's own clients build a batch, post it and read the answers.

use lib 't/lib';
use Test::Fanout;
use Test::Fanout::Tools;

run_blocks;

__DATA__

=== @microsoft/microsoft-graph-client, with no dialect
--- needs: installed('node') && installed('t/peers/graph/node_modules')
--- backend
'/api/json'    => reply(200, '{"id":7}', 'content-type: application/json; charset=utf-8'),
'/api/echo'    => sub ($request) { reply_json($request->{body}, 201) },
'/api/text'    => reply(200, 'plain words', 'Content-Type: text/plain'),
'/api/nothing' => raw("HTTP/1.1 204 No Content\r\n\r\n"),
'/api/missing' => reply_json({ error => { code => 'NotFound' } }, 404)
--- config
    location ~ ^/v1\.0/\$batch$ { fanout_batch http://$TEST_NGINX_BACKEND/api; }
--- scenario
matches decode_json(output_of [qw(node t/peers/graph/batch.js http://127.0.0.1:$TEST_NGINX_SERVER_PORT plain)]), [
    { id => 'read',    status => 200, body => { id   => 7 } },
    { id => 'write',   status => 201, body => { name => "Zo\x{eb}" } },
    { id => 'text',    status => 200, body => 'plain words' },
    { id => 'remove',  status => 204, body => '' },
    { id => 'missing', status => 404, body => { error => { code => 'NotFound' } } },
    { id => 'skipped', status => 424, body => { error => { code => 'dependency' } } },
];
is_deeply [ map {"$_->{method} $_->{target} $_->{headers}{cookie}"} backend->requests->@* ],
    [ map {"$_ session=demo"} 'GET /api/json?$select=id', 'POST /api/echo', 'GET /api/text', 'DELETE /api/nothing', 'GET /api/missing' ];



=== it uploads and downloads text and a photo with dialect=graph
--- needs: installed('node') && installed('t/peers/graph/node_modules')
--- backend
'/api/file' => sub ($request) { reply(200, $request->{body}, "Content-Type: $request->{headers}{'content-type'}") }
--- config
    location ~ ^/v1\.0/\$batch$ { fanout_batch http://$TEST_NGINX_BACKEND/api dialect=graph; }
--- scenario
my @files = ("Zo\xc3\xab?>\n", join '', map {chr} 0 .. 255);
matches decode_json(output_of [qw(node t/peers/graph/batch.js http://127.0.0.1:$TEST_NGINX_SERVER_PORT files)]),
    [ map { +{ status => 200, body => $_ } } @files ];
is_deeply [ map { $_->{body} } backend->requests->@* ], \@files;



=== so does msgraph-core for Python, whose URLs are absolute
--- needs: $ENV{FANOUT_TEST_GRAPH} || missing('msgraph-core')
--- backend
'/api/file'  => sub ($request) { reply(200, $request->{body}, 'Content-Type: text/plain') },
'/api/photo' => reply(200, join('', map {chr} 0 .. 255), 'Content-Type: image/png', 'Set-Cookie: a=1', 'Set-Cookie: b=2')
--- config
    location ~ ^/v1\.0/\$batch$ { fanout_batch http://$TEST_NGINX_BACKEND/api dialect=graph; }
--- scenario
my @files = ('{"a":1}', '[1, 2]', qq("Zo\xc3\xab?>"\n), qq(\xff\xfe"\0\xff\0?\0"\0));
my $seen = decode_json output_of [ $ENV{FANOUT_TEST_GRAPH}, qw(t/peers/graph/batch.py http://127.0.0.1:$TEST_NGINX_SERVER_PORT/v1.0) ];
matches [ $seen->@{qw(object array text binary photo)} ], [
    (map { +{ status => 200, body => $_ } } @files),
    { status => 200, body => join('', map {chr} 0 .. 255), cookies => 'a=1, b=2' },
];
is_deeply [ map { $_->{body} } backend->requests->@* ], [ @files, '' ];

# Microsoft's own client builds a batch, posts it and reads the answers. It needs
# "npm ci" in t/graph.

use lib 't/lib';
use Test::Fanout;
use Test::Fanout::Tools;

run_blocks;

__DATA__

=== @microsoft/microsoft-graph-client
--- needs: installed('node') && installed('t/graph/node_modules')
--- backend
'/api/json'    => reply(200, '{"id":7}', 'content-type: application/json; charset=utf-8'),
'/api/echo'    => sub ($request) { reply_json($request->{body}, 201) },
'/api/text'    => reply(200, 'plain words', 'Content-Type: text/plain'),
'/api/nothing' => raw("HTTP/1.1 204 No Content\r\n\r\n"),
'/api/missing' => reply_json({ error => { code => 'NotFound' } }, 404)
--- config
    location ~ ^/v1\.0/\$batch$ { fanout_batch http://$TEST_NGINX_BACKEND/api; }
--- scenario
matches decode_json(output_of [qw(node t/graph/batch.js http://127.0.0.1:$TEST_NGINX_SERVER_PORT)]), [
    { id => 'read',    status => 200, body => { id   => 7 } },
    { id => 'write',   status => 201, body => { name => "Zo\x{eb}" } },
    { id => 'text',    status => 200, body => 'plain words' },
    { id => 'remove',  status => 204, body => '' },
    { id => 'missing', status => 404, body => { error => { code => 'NotFound' } } },
    { id => 'skipped', status => 424, body => { error => { code => 'dependency' } } },
];
is_deeply [ map {"$_->{method} $_->{target} $_->{headers}{cookie}"} backend->requests->@* ],
    [ map {"$_ session=demo"} 'GET /api/json?$select=id', 'POST /api/echo', 'GET /api/text', 'DELETE /api/nothing', 'GET /api/missing' ];

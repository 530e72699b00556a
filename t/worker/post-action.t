# post_action, where nginx goes on with a request that has had its answer.

use lib 't/lib';
use Test::Fanout;

run_blocks;

__DATA__

=== a body whose file proxy_pass has closed is refused, and one in memory is forwarded
--- config
    location /       { proxy_pass http://$TEST_NGINX_BACKEND/main; post_action @after; client_body_buffer_size 16k; }
    location @after  { fanout_task a http://$TEST_NGINX_BACKEND/copy forward; }
--- backend
'/main' => reply(200, 'main')
--- scenario
is fetch('POST /', body => 'x' x 200_000)->{body}, 'main';
nginx->wait_for_log(qr/fanout refused: the request's body .* is gone/);

is fetch('POST /', body => 'small')->{body}, 'main';
wait_until 'the copy has come', sub { backend->requests('/copy')->@* };
matches backend->requests('/copy'), [ { method => 'POST', body => 'small' } ];



=== the tasks go on when the client, which has its answer, leaves
--- config
    location /      { return 200 main; post_action @after; }
    location /ping  { return 204; }
    location @after {
        fanout_task a http://$TEST_NGINX_BACKEND/first forward;
        fanout_task b http://$TEST_NGINX_BACKEND/second after=a;
    }
--- backend
'/first' => [ gate, reply ]
--- scenario
my $client = start '/';
is $client->response->{body}, 'main';
$client->leave;
backend->wait_for(requests => 1);
fetch '/ping' for 1, 2;

backend->release('');
backend->wait_for(requests => 2);
is backend->stats->{closed_by_peer}, 0;



=== a client leaves a fan-out, whose request then belongs to its post action
--- config
    location /      { fanout_task a http://$TEST_NGINX_BACKEND/main; post_action @after; }
    location @after { proxy_pass http://$TEST_NGINX_BACKEND; }
--- backend
'/main' => hang, '/left' => [ gate, reply ]
--- scenario
my $client = start '/left';
backend->wait_for(requests => 1);
$client->leave;

backend->wait_for(requests => 2);
backend->wait_for(closed_by_peer => 1);
backend->release('');
wait_until 'the request is logged', sub { nginx->access_log =~ m{GET /left} };



=== one fan-out follows another, in each format
--- config
    location /json   { fanout_task a http://$TEST_NGINX_BACKEND/main; post_action /ndjson; }
    location /ndjson { fanout_task a http://$TEST_NGINX_BACKEND/second; fanout_format ndjson; post_action /raw; }
    location /raw    { fanout_task a http://$TEST_NGINX_BACKEND/third; fanout_format raw; }
--- scenario
my $client = start '/json', headers => ['Connection: close'];
is $client->json->{succeeded}, 1;
is $client->rest, '', 'nothing follows the answer';
matches backend->requests, [ map { +{ path => "/$_" } } qw(main second third) ];

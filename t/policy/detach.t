# fanout_stragglers detach: the answer goes now, and the tasks finish later.

use lib 't/lib';
use Test::Fanout;
use Test::Fanout::Formats;

run_blocks;

__DATA__

=== fire and forget answers 202, keeps the request's data, and logs its end
--- backend
'*' => [ gate, reply(200) ]
--- config
    client_body_buffer_size 1k;
    location /forget {
        fanout_map a,b http://$TEST_NGINX_BACKEND/$fanout_item?id=$arg_id forward;
        fanout_require 0;
        fanout_stragglers detach;
        fanout_concurrency 1;
    }
    location /other { return 200; }
--- scenario
my $body     = join ',', 1 .. 20_000;
my $response = fetch('POST /forget?id=7', headers => [ 'X-Event: paid', 'Connection: close' ], body => $body);
is $response->{status}, 202;
matches decode_json($response->{body}),
    { results => { map { $_ => { ok => false, error => 'pending' } } qw(a b) }, succeeded => 0, failed => 0, unfinished => 2 };

# These reuse the memory of the request that has ended.
fetch('POST /other?id=8', headers => ['X-Event: other'], body => 'x' x 4000) for 1 .. 10;
backend->release;
nginx->wait_for_log(qr/\[notice\].*detached fanout finished: 2 succeeded, 0 failed/);
matches backend->requests,
    [ map { +{ method => 'POST', target => "/$_?id=7", headers => { 'x-event' => 'paid' }, body => $body } } qw(a b) ];



=== a quorum answers 200 when met and 502 when out of reach, and the rest go on
--- backend
'/late' => [ gate, reply(200) ],
'/bad1' => reply(500),
'/bad2' => reply(500)
--- config
    location / {
        fanout_map $arg_do http://$TEST_NGINX_BACKEND/$fanout_item method=PUT;
        fanout_require majority;
        fanout_stragglers detach;
    }
--- scenario
my ($met, $lost) = (fetch('/?do=a,late,b'), fetch('/?do=bad1,late,bad2'));
matches [ $met, $lost ], [ { status => 200 }, { status => 502 } ];
is_deeply outcomes($met->{body}),  { a    => 200, b    => 200, late => 'pending' };
is_deeply outcomes($lost->{body}), { bad1 => 500, bad2 => 500, late => 'pending' };

backend->release;
nginx->wait_for_log(qr/\[notice\].*detached fanout finished: 3 succeeded, 0 failed/);
nginx->wait_for_log(qr/\[warn\].*detached fanout finished: 1 succeeded, 2 failed/);
is backend->stats->{closed_by_peer}, 0;



=== the client's next request on the same connection is not held up
--- backend
'*' => [ gate, reply(200) ]
--- config
    location /forget { fanout_task t http://$TEST_NGINX_BACKEND/; fanout_require 0; fanout_stragglers detach; }
    location /next   { return 200 next; }
--- scenario
my $client = client;
is $client->request('POST /forget', body => 'unused')->response->{status}, 202;
is $client->request('/next')->response->{body}, 'next';

$client->request('/forget')->request('/next');
matches [ $client->response, $client->response ], [ { status => 202 }, { body => 'next' } ], 'pipelined';
backend->wait_for(in_flight => 2);
backend->release;



=== detached tasks keep their deadline
--- backend
'*' => hang
--- config
    location / {
        fanout_task stuck http://$TEST_NGINX_BACKEND/;
        fanout_require 0;
        fanout_stragglers detach;
        fanout_timeout 500ms;
    }
--- request
GET /
--- error_code: 202
--- scenario
nginx->wait_for_log(qr/\[warn\].*detached fanout finished: 0 succeeded, 1 failed/);
is scalar nginx->log_lines(qr/\[error\].*fanout task "stuck" failed/), 1;
backend->wait_for(closed_by_peer => 1);



=== detached tasks keep their retries and their chains
--- backend
'/flaky' => in_turn(reply(503), reply(503), reply_json({ id => 7 }))
--- config
    location / {
        fanout_task first http://$TEST_NGINX_BACKEND/flaky retries=2;
        fanout_set $id first /id;
        fanout_task second http://$TEST_NGINX_BACKEND/then/$id after=first;
        fanout_require 0;
        fanout_stragglers detach;
    }
--- request
GET /
--- error_code: 202
--- scenario
nginx->wait_for_log(qr/detached fanout finished: 2 succeeded, 0 failed/);
is_deeply [ map { $_->{path} } backend->requests->@* ], [qw(/flaky /flaky /flaky /then/7)];



=== running and queued tasks survive a reload
--- backend
'*' => [ gate, reply(200) ]
--- config
    location / {
        fanout_map a,b,c http://$TEST_NGINX_BACKEND/$fanout_item;
        fanout_require 0;
        fanout_stragglers detach;
        fanout_concurrency 1;
    }
--- request
GET /
--- error_code: 202
--- scenario
backend->wait_for(in_flight => 1);
my $old = nginx->reload;
backend->release;
nginx->wait_for_exit($old);
is scalar nginx->log_lines(qr/ $old#.*detached fanout finished: 3 succeeded, 0 failed/), 1;



=== worker_shutdown_timeout ends detached tasks
--- main_config
    worker_shutdown_timeout 200ms;
--- backend
'*' => hang
--- config
    location / {
        fanout_map a,b,c http://$TEST_NGINX_BACKEND/$fanout_item retries=3;
        fanout_require 0;
        fanout_stragglers detach;
        fanout_concurrency 1;
        fanout_timeout 10m;
    }
--- request
GET /
--- error_code: 202
--- scenario
backend->wait_for(in_flight => 1);
nginx->wait_for_exit(nginx->reload);
is scalar nginx->log_lines(qr/\[warn\].*detached fanout/), 1, 'the loss is logged';



=== a detaching fan-out goes on when its client leaves first
--- backend
'*' => [ gate, reply(200) ]
--- config
    location / {
        fanout_map a,b,c http://$TEST_NGINX_BACKEND/$fanout_item;
        fanout_require majority;
        fanout_stragglers detach;
        fanout_ignore_client_abort off;
        fanout_concurrency 1;
    }
    location /ping { return 200; }
--- scenario
my $client = start('/');
backend->wait_for(in_flight => 1);
$client->reset;
fetch('/ping');
backend->release;
backend->wait_for(requests => 3);
is backend->stats->{closed_by_peer}, 0;



=== past fanout_max_detached the client gets a 503 and nothing is sent
--- backend
'/held' => [ gate, reply(200) ]
--- http_config
    fanout_max_detached 2;
--- config
    location /forget { fanout_task t http://$TEST_NGINX_BACKEND/$arg_to; fanout_require 0; fanout_stragglers detach; }
    location /plain  { fanout_task t http://$TEST_NGINX_BACKEND/plain; }
    location /prompt { fanout_task t http://$TEST_NGINX_BACKEND/prompt; fanout_stragglers detach; }
--- scenario
is fetch('/prompt')->{status}, 200, 'a fan-out that ends with its request gives its place back' for 1 .. 3;
is fetch('/forget?to=held')->{status}, 202 for 1 .. 2;

my $refused = fetch('/forget?to=refused');
is $refused->{status}, 503;
matches decode_json($refused->{body}), { error => { code => qr/\w/, message => qr/fanout_max_detached/ } };
is fetch('/plain')->{status}, 200, 'other fan-outs still run';

my $finished = nginx->log_lines(qr/detached fanout finished/);
backend->release;
nginx->wait_for_log(qr/detached fanout finished/, $finished + 2);
is fetch('/forget?to=again')->{status}, 202, 'there is room again';
is_deeply backend->requests('/refused'), [];



=== under mirror, the copy outlives the request that it mirrors
--- backend
'/copy' => [ gate, reply(200) ]
--- config
    location /     { mirror /copy; proxy_pass http://$TEST_NGINX_BACKEND; }
    location /copy { internal; fanout_each http://$TEST_NGINX_BACKEND; fanout_require 0; fanout_stragglers detach; }
--- scenario
my $client = client;
is $client->request('PUT /main', body => "body $_")->response->{status}, 200 for 1 .. 2;
backend->release;
nginx->wait_for_log(qr/detached fanout finished: 1 succeeded/, 2);
is_deeply [ sort map { $_->{body} } backend->requests('/copy')->@* ], [ 'body 1', 'body 2' ];



=== a fast stop says how many tasks it loses
--- fleet: 3
--- config
    location /      { fanout_each http://fleet; fanout_require 0; fanout_stragglers detach; fanout_concurrency 2; }
    location /waits { fanout_task a http://fleet; }
--- backend
'*' => hang
--- scenario
is fetch('/')->{status}, 202 for 1, 2;
my $client = start '/waits';
backend->wait_for(in_flight => 5);

my $master = nginx->master;
nginx->signal('TERM');
nginx->wait_for_exit($master);
matches [ nginx->log_lines(qr/ lost/) ], [qr/\[error\].* worker stopped, 6 detached fanout tasks lost/];



=== fanout_answer_timeout ends the client's wait, and the tasks go on
--- backend
'/late' => [ gate, reply(200) ], '/gone' => reply(404)
--- config
    fanout_answer_timeout 100ms;
    fanout_require 2;
    fanout_stragglers detach;
    location /json { fanout_map a,gone,late http://$TEST_NGINX_BACKEND/$fanout_item; }
    location /raw  { fanout_map a,gone,late http://$TEST_NGINX_BACKEND/$fanout_item; fanout_format raw; }
    location /wait { fanout_map a,gone,late http://$TEST_NGINX_BACKEND/$fanout_item; fanout_stragglers wait; }
--- scenario
my $waits = start '/wait';
matches fetch($_), { status => 504, body => qr/"late":\{"ok":false,"error":"pending"/ }, $_ for '/json', '/raw';
ok !$waits->answered, 'it is only for tasks that can go on';
backend->release;
is $waits->response->{status}, 200;
nginx->wait_for_log(qr/detached fanout finished: 2 succeeded, 1 failed/, 2);

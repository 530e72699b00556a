# chunk= and split=.

use lib 't/lib';
use Test::Fanout;

use experimental 'signatures';

sub ids ($request) { split /,/, ($request->{target} =~ /ids=(.*)/)[0] }

# A catalog that has every product but those whose ids begin with "no".
sub catalog ($request) { reply_json({ items => [ map { +{ id => $_, name => "product $_" } } grep { !/^no/ } ids($request) ] }, 200, 'ETag: "all"') }

sub asked { [ sort map { join ',', ids($_) } backend->requests('/')->@* ] }

sub product ($id, @more) { $id => { ok => true, status => 200, body => { name => "product $id" }, @more } }

run_blocks;

__DATA__

=== without split=, there is a result for each chunk
--- config
    location / { fanout_map $arg_ids http://$TEST_NGINX_BACKEND/?ids=$fanout_item chunk=2 name=items; }
--- request
GET /?ids=a,b,a,c,d,e
--- json
results => exactly {
    'items/0' => { body => { target => '/?ids=a,b' } }, 'items/1' => { body => { target => '/?ids=c,d' } }, 'items/2' => { body => { target => '/?ids=e' } },
}



=== each item is encoded for its place
--- config
    location / {
        fanout_set $all $request_body "";
        fanout_map $all http://$TEST_NGINX_BACKEND/$fanout_item?q=$fanout_item chunk=9 method=POST name=json
                   'body={"ids":$fanout_item,"text":"$fanout_item"}' "header=X-Ids: $fanout_item"
                   'success_if=$fanout_item == [7, "a,b", "c\\"/&", "8"]';
        fanout_map $all http://$TEST_NGINX_BACKEND/form chunk=9 method=POST name=form
                   body=ids=$fanout_item "header=Content-Type: application/x-www-form-urlencoded";
        fanout_concurrency 1;
    }
--- request
POST /
[7, "a,b", "c\"/&", "8"]
--- json
succeeded => 2
--- received
{ target => '/7,a%2Cb,c%22%2F%26,8?q=7,a%2Cb,c%22%2F%26,8', headers => { 'x-ids' => '7,a,b,c"/&,8' }, body => '{"ids":[7,"a,b","c\"/&",8],"text":"7,a,b,c\"/&,8"}' },
{ body => 'ids=7,a%2Cb,c%22%2F%26,8' }



=== with split=, each item has its own result in the order of the list, and only misses are asked for
--- backend
'/' => \&::catalog
--- config
    location / { fanout_map $arg_ids http://$TEST_NGINX_BACKEND/?ids=$fanout_item chunk=3 'split=INDEX(.items[]; .id)' cache=1h; }
--- scenario
matches fetch_json('/?ids=2,no,4,6'), { succeeded => 3, results => { no => { ok => false, status => 404, body => undef }, map { ::product $_, cache => undef } 2, 4, 6 } };
is_deeply ::asked, [ '2,no,4', '6' ];

my $answer = fetch '/?ids=1,2,3,4,5,6';
is_deeply report_keys($answer->{body}), [ 1 .. 6 ];
matches fetch_json('/?ids=6,5,no'), { results => { no => { status => 404, cache => undef }, map { ::product $_, cache => 'hit' } 5, 6 } };
is_deeply ::asked, [ '1,3,5', '2,no,4', '6', 'no' ];



=== no item is asked for twice while requests overlap, also if the first client leaves
--- backend
'/' => sub ($request) { gate, ::catalog($request) }
--- config
    location / { fanout_map $arg_ids http://$TEST_NGINX_BACKEND/?ids=$fanout_item chunk=3 'split=INDEX(.items[]; .id)' coalesce; }
--- scenario
my ($count, @clients);
for my $ids ('1,2,3', '3,4,2,5', '6,1,4') {
    push @clients, start "/?ids=$ids";
    backend->wait_for(requests => ++$count);
}
shift(@clients)->leave;
backend->release;
matches $clients[0]->json, { results => exactly { map({ ::product $_, cache => 'shared' } 2, 3), map { ::product $_, cache => undef } 4, 5 } };
matches $clients[1]->json, { results => exactly { ::product(6), map { ::product $_, cache => 'shared' } 1, 4 } };
is_deeply ::asked, [ '1,2,3', '4,5', '6' ];



=== a bad item of one client does not fail the items of another
--- backend
'/' => sub ($request) { gate, $request->{target} =~ /bad/ ? reply(400, 'what is "bad"?') : ::catalog($request) }
--- config
    location / { fanout_map $arg_ids http://$TEST_NGINX_BACKEND/?ids=$fanout_item chunk=3 'split=INDEX(.items[]; .id)' cache=1h; }
--- scenario
my $first = start '/?ids=1,bad';
backend->wait_for(requests => 1);
my $second = start '/?ids=1,2';
backend->wait_for(requests => 2);
backend->release;
matches $first->json, { results => { map { $_ => { status => 400, body => 'what is "bad"?' } } 1, 'bad' } };
matches $second->json, { results => { map { ::product $_, cache => undef } 1, 2 } };



=== a retry asks again for the failed items alone, in one request
--- backend
'/' => in_turn(reply(503), reply_json({ a => 1, b => 0, c => 0, d => undef }), reply_json({ b => 2, c => 3 }))
--- config
    location / {
        fanout_map a,b,c,d http://$TEST_NGINX_BACKEND/?ids=$fanout_item chunk=9 split=. 'success_if=. > 0 and ($fanout_item | length) == 1';
        fanout_retries 2 backoff=1ms on=503,rejected;
    }
--- request
GET /
--- error_code: 502
--- json
results => { a => { body => 1 }, b => { body => 2 }, c => { body => 3 }, d => { status => 404 } }
--- received
map { +{ target => "/?ids=$_" } } 'a,b,c,d', 'a,b,c,d', 'b,c'



=== cached items that turn out to be misses keep to the concurrency
--- backend
'/' => sub ($request) { delay(0.01), reply_json({ map { $_ => 1 } ::ids($request) }) }
--- config
    fanout_concurrency 1;
    location /any   { fanout_map 1,2,3,4,5,6 http://$TEST_NGINX_BACKEND/?ids=$fanout_item chunk=2 split=. cache=1h; }
    location /picky { fanout_map 1,2,3,4,5,6 http://$TEST_NGINX_BACKEND/?ids=$fanout_item chunk=2 split=. cache=1h success_if=false; }
--- scenario
is_deeply [ map { fetch($_)->{status} } qw(/any /picky) ], [ 200, 502 ];
matches backend->stats, { requests => 6, peak => 1 };



=== a server that hangs costs only the items that are neither cached nor stale
--- backend
'/' => in_turn(reply_json({ fresh => 1 }, 200, 'Cache-Control: max-age=600'), reply_json({ old => 2 }, 200, 'Cache-Control: max-age=0'), hang)
--- config
    location /attempt { fanout_map $arg_ids http://$TEST_NGINX_BACKEND/?ids=$fanout_item chunk=9 split=. cache=on stale=1h timeout=500ms; }
    location /job     { fanout_map $arg_ids http://$TEST_NGINX_BACKEND/?ids=$fanout_item chunk=9 split=. cache=on stale=1h; fanout_timeout 1s; }
--- scenario
is fetch("/attempt?ids=$_")->{status}, 200 for qw(fresh old);
my $late = { error => 'timeout', sent => true, message => qr/no response/ };
matches fetch_json("/$_?ids=new,old,fresh,newer"),
    { results => { fresh => { body => 1, cache => 'hit' }, old => { body => 2, cache => 'stale' }, new => $late, newer => $late } }, $_ for qw(attempt job);



=== a program that makes no object fails each item, and an empty body has none
--- backend
'/list' => reply_json('[1]'), '/text' => reply(200, 'oops'), '/empty' => reply(204), '/missing' => reply(404, 'no such path')
--- config
    location / { fanout_map 1,2 http://$TEST_NGINX_BACKEND/$arg_p?ids=$fanout_item chunk=9 'split=.[0]' cache=1h; fanout_success 2xx 404; }
--- scenario
my $both = sub { matches fetch_json("/?p=$_[0]"), { results => exactly { 1 => $_[1], 2 => $_[1] } }, $_[0] };
$both->(list    => { error => 'protocol', message => 'the value of split= is not an object' });
$both->(text    => { error => 'protocol', message => 'the program of split= failed' });
$both->(empty   => { ok => true, status => 404, cache => $_ }) for undef, 'hit';
$both->(missing => { ok => false, status => 404, cache => undef }) for 1 .. 2;



=== the variables of the program are a part of the key, and it can go by position
--- backend
'/' => sub ($request) { reply_json([ map { +{ de => "de $_", fr => "fr $_" } } ::ids($request) ]) }
--- config
    location / {
        fanout_map $arg_ids http://$TEST_NGINX_BACKEND/?ids=$fanout_item chunk=9 cache=1h
                   'split=[$fanout_item, map(.[$arg_in])] | transpose | map({(.[0]): .[1]}) | add';
        fanout_format bodies;
    }
--- scenario
is_deeply fetch_json('/?ids=a,b&in=de'), { a => 'de a', b => 'de b' };
is_deeply fetch_json('/?ids=b&in=fr'),   { b => 'fr b' };
is_deeply fetch_json('/?ids=c,b&in=de'), { c => 'de c', b => 'de b' };
is_deeply ::asked, [ 'a,b', 'b', 'c' ];



=== items work in every format, after other tasks and before them, and a chunk counts as one against the concurrency
--- backend
'/' => \&::catalog, '/cart' => reply_json({ lines => [ { sku => 1, on => true }, { sku => 2, on => true }, { sku => 3, on => true } ] })
--- config
    fanout_concurrency 1;
    location /chain {
        fanout_task cart http://$TEST_NGINX_BACKEND/cart;
        fanout_set  $skus cart '[.lines[].sku]';
        fanout_map  $skus http://$TEST_NGINX_BACKEND/?ids=$fanout_item chunk=2 'split=INDEX(.items[]; .id)' cache=1h name=items after=cart;
        fanout_set  $last items '[.[].id] | last';
        fanout_task then http://$TEST_NGINX_BACKEND/$last after=items;
        fanout_format jq '[.items[].name, .then.target]';
    }
    location /raw    { fanout_map 4 http://$TEST_NGINX_BACKEND/?ids=$fanout_item chunk=2 'split=INDEX(.items[]; .id)'; fanout_format raw; }
    location /merge  { fanout_map 5,6 http://$TEST_NGINX_BACKEND/?ids=$fanout_item chunk=2 'split=INDEX(.items[]; .id) | map_values([.id])'; fanout_format merge; }
    location /ndjson { fanout_map 7,8 http://$TEST_NGINX_BACKEND/?ids=$fanout_item chunk=2 'split=INDEX(.items[]; .id)'; fanout_format ndjson; }
    location /html   { fanout_map 7,8 http://$TEST_NGINX_BACKEND/?ids=$fanout_item chunk=2 'split=INDEX(.items[]; .id)'; fanout_format html; }
    location /agree  { fanout_map 7,8 http://$TEST_NGINX_BACKEND/?ids=$fanout_item chunk=2 'split=INDEX(.items[]; .id)'; fanout_agree .name; }
--- scenario
is_deeply fetch_json('/chain'), [ 'product 1', 'product 2', 'product 3', '/3' ] for 1 .. 2;
is_deeply ::asked, [ '1,2', '3' ];
matches fetch('/raw'), { status => 200, body => qr/^\{[^[]*"product 4"/, headers => { etag => undef, 'content-type' => 'application/json' } };
is_deeply fetch_json('/merge'), [ 5, 6 ];
is_deeply [ fetch('/ndjson')->{body} =~ /^\{"name":"(\d)","ok":true/mg ], [ 7, 8 ];
is scalar(() = fetch('/html')->{body} =~ /<b class="succeeded">200/g), 2;
is fetch('/agree')->{status}, 502;



=== a list waits for the token that its keys need, but one that is too long is refused at once
--- backend
'/' => \&::catalog, '/token' => reply_json({ token => 't' })
--- config
    location / {
        fanout_task token http://$TEST_NGINX_BACKEND/token hidden cache_for=60;
        fanout_set  $token token /token;
        fanout_map  $arg_ids http://$TEST_NGINX_BACKEND/?ids=$fanout_item name=items after=token "header=Authorization: $token"
                    chunk=2 'split=INDEX(.items[]; .id)' cache=1h;
        fanout_max_tasks 3;
    }
--- scenario
is fetch('/?ids=1,2,3,4')->{status}, 400;
is backend->stats->{requests}, 0;
matches fetch_json('/?ids=1,2,3'), { results => { ::product 'items/1', body => { id => 1 }, cache => $_ } } for undef, 'hit';
matches backend->requests('/'), [ ({ headers => { authorization => 't' } }) x 2 ];



=== chunks run on a timer, detached, and from the spool
--- spool
--- backend
'/' => \&::catalog
--- config
    location /every  { fanout_map 1,2 http://$TEST_NGINX_BACKEND/?ids=$fanout_item chunk=2 'split=INDEX(.items[]; .id)' cache=1h; fanout_every 1h; }
    location /detach {
        fanout_map 3,4,5 http://$TEST_NGINX_BACKEND/?ids=$fanout_item chunk=2 'split=INDEX(.items[]; .id)';
        fanout_require 0;
        fanout_stragglers detach;
    }
    location /stored {
        fanout_map 6,7,8 http://$TEST_NGINX_BACKEND/?ids=$fanout_item chunk=2 'success_if=$fanout_item == [.items[].id]';
        fanout_require 0;
        fanout_stragglers persist;
    }
--- scenario
wait_until 'the timer has filled the cache', sub { backend->stats->{requests} && (fetch_json('/every')->{results}{2}{cache} // '') eq 'hit' };
is fetch($_)->{status}, 202 for qw(/detach /stored);
nginx->wait_for_log(qr/finished: $_ succeeded, 0 failed/) for 2, 3;
is_deeply ::asked, [ '1,2', '3,4', '5', '6,7', '8' ];

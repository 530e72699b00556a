# A Retry-After binds only the server that sent it.

use lib 't/lib';
use Test::Fanout;

add_block_preprocessor(sub {
    my $block = shift;
    $block->set_value(fleet   => 2);
    $block->set_value(backend => <<'END');
'*' => sub ($request) {
    my ($status, $seconds) = $request->{path} =~ m{/(\d+)/(\d+)$};
    $status && $request->{server} eq $ENV{TEST_NGINX_FLEET_1} ? reply($status, '', "Retry-After: $seconds") : echo
}
END
    $block->set_value(http_config => <<'END');
    upstream pair    { server $TEST_NGINX_FLEET_1; server $TEST_NGINX_FLEET_2; }
    upstream standby { server $TEST_NGINX_FLEET_1; server $TEST_NGINX_FLEET_2 backup; }
    upstream alone   { server $TEST_NGINX_FLEET_1; }
END
    $block->set_value(config => 'location / { fanout_task a http://$arg_to; fanout_retries 2; } location /each { fanout_each http://pair; }');
});

sub result  { fetch_json(shift)->{results}{a} }
sub to_busy { scalar grep { $_->{server} eq $ENV{TEST_NGINX_FLEET_1} } backend->requests->@* }

run_blocks;

__DATA__

=== the retry goes to another server or a backup at once, and later tasks go there too
--- scenario
for my $request ('/429/120?to=pair', '/503/120?to=standby') {
    matches [ map { ::result($request) } 1 .. 6 ], [ { ok => true, attempts => 2 }, ({ ok => true, attempts => undef }) x 5 ], $request;
}
is ::to_busy, 2;
is fetch_json('/each')->{succeeded}, 2, 'fanout_each still calls every server';



=== the server is back when its time has passed
--- scenario
::result('/429/1?to=standby');
is ::result('/?to=standby')->{body}{server}, '$TEST_NGINX_FLEET_2';
ok wait_until 'it is called again', sub { ::result('/?to=standby')->{body}{server} eq '$TEST_NGINX_FLEET_1' };



=== a task with no other server obeys the time, and the next task is sent anyway
--- scenario
matches ::result('/429/120?to=alone'), { status => 429, attempts => undef };
matches ::result('/?to=alone'), { ok => true };



=== the IPv6 address of the same name is no other server
--- scenario
my $port = '$TEST_NGINX_FLEET_1' =~ s/.*://r;
matches ::result("/429/120?to=localhost:$port"), { status => 429, attempts => undef };



=== another status sets no server aside
--- scenario
is ::result('/500/120?to=standby')->{status}, 500 for 1, 2;

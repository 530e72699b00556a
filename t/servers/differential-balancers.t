# A single task goes where proxy_pass sends the same request, under each of nginx's methods.

use experimental 'signatures';
use lib 't/lib';
use Test::Fanout;
use Test::Fanout::Formats;
use Test::Fanout::Spool;

# nginx takes "backup" under a hash or "random" only above the method's own line.
our %SERVERS = (
    weights => [ 'FLEET_1 weight=3', 'FLEET_2', 'FLEET_3 weight=2 down', 'FLEET_4 weight=2', 'FLEET_5 backup' ],
    dead    => [ 'FLEET_1 weight=2', 'REFUSED weight=3 fail_timeout=1h', 'FLEET_2', 'FLEET_3' ],
    backups => [ 'FLEET_1 down', 'REFUSED fail_timeout=1h', 'FLEET_4 backup weight=2', 'FLEET_5 backup' ],
);

# Each list of servers becomes an upstream with a zone, and one without. With a zone, proxy_pass
# still has marks and counts of its own.
our @NAMES = map { ($_, "zoned_$_") } sort keys %SERVERS;

add_block_preprocessor(sub {
    my $block = shift;
    my $upstream = sub ($name) {
        my $servers = join '', map {"server \$TEST_NGINX_$_;"} $SERVERS{ $name =~ s/zoned_//r }->@*;
        my $zone    = $name =~ /zoned/ ? "zone $name 256k;" : '';
        return "upstream $name { $zone $servers " . $block->method . "; keepalive 4; }\n";
    };
    $block->set_value(fleet       => 5);
    $block->set_value(http_config => join '', map { $upstream->($_) } @NAMES);
    $block->set_value(backend     => q{'/held' => [ gate, echo ]});
    $block->set_value(config      => ($block->config // '') . join '', map { <<"END" } @NAMES);
    location /fanout/$_/ { fanout_task a http://$_/\$arg_path; fanout_format raw; }
    location /proxy/$_/  { proxy_pass http://$_/\$arg_path; }
END
});

# The server of each request, through the module and through proxy_pass.
sub both ($name, @requests) {
    my $server = sub ($way, $query, @option) { fetch_json("/$way/$name/?$query", @option)->{server} };
    return map { my $way = $_; [ map { $server->($way, @$_) } @requests ] } qw(fanout proxy);
}

# Once the hashes have found no server, round robin chooses among the backups.
sub same_servers (@requests) {
    for my $name (@NAMES) {
        my ($ours, $theirs) = both $name, @requests;
        is_deeply $ours, $theirs, $name;
        is keys { map { $_ => 1 } @$ours }->%*, $name =~ /backups/ ? 2 : 3, 'each live server has some';
    }
}

# Starts requests one by one, and returns the server at which each is held.
sub held_at ($way, $name, $count) {
    my $before  = backend->requests('/held')->@*;
    my @clients = map { my $client = start "/$way/$name/?path=held"; backend->wait_for(in_flight => $_); $client } 1 .. $count;
    my @servers = map { $_->{server} } backend->requests('/held')->@[ $before .. $before + $count - 1 ];
    backend->release('', $count);
    $_->response for @clients;
    return \@servers;
}

sub counts ($servers) { my %count; $count{$_}++ for @$servers; \%count }

run_blocks;

__DATA__

=== hash
--- method: hash user-$arg_key$http_x_tenant
--- scenario
::same_servers(map { [ "key=$_", headers => [ 'X-Tenant: ' . 't' x ($_ % 7) ] ] } 1 .. 60);



=== hash consistent
--- method: hash $scheme$proxy_host:$proxy_port$arg_key consistent
--- scenario
::same_servers(map { ["key=caf%C3%A9+$_"] } 1 .. 60);



=== an empty key goes by the weights
--- method: hash $arg_key
--- scenario
is_deeply ::both($_, ([''])x 12), $_ for grep {/weights/} @::NAMES;



=== ip_hash, of IPv4 and IPv6 clients
--- needs: nginx->built_with('http_realip')
--- method: ip_hash
--- config
    set_real_ip_from 127.0.0.1;
--- scenario
::same_servers(map { [ '', headers => ["X-Real-IP: $_"] ] } map { ("10.$_.200.$_", "2001:db8::${_}f", "::ffff:10.0.$_.1") } 1 .. 20);



=== least_conn, with requests that end at once and with those that stay
--- method: least_conn
--- scenario
for my $name (@::NAMES) {
    # nginx lowers the weight of a server that fails, until that has been marked.
    ::both($name, (['']) x 12);
    is_deeply ::both($name, (['']) x 12), $name if $name =~ /weights/;
    is_deeply map({ ::counts(::held_at($_, $name, 12)) } qw(fanout proxy)), $name;
}



=== random gives each server the share that proxy_pass does
--- method: random
--- scenario
for my $name (@::NAMES) {
    my ($ours, $theirs) = map { ::counts($_) } ::both($name, (['']) x 300);
    # The two counts differ by 12 on average, so by 75 once in a billion runs.
    matches $ours, exactly({ map { my $count = $theirs->{$_}; $_ => sub { abs($_ - $count) < 75 } } keys %$theirs }), $name;
}
my @turns = map { join ' ', (::both('weights', (['']) x 30))[0]->@* } 1, 2;
isnt $turns[0], $turns[1], 'and in no fixed order';



=== random two never takes the busiest server
--- method: random two least_conn
--- scenario
my %weight = ('$TEST_NGINX_FLEET_1' => 3, '$TEST_NGINX_FLEET_2' => 1, '$TEST_NGINX_FLEET_4' => 2);
for my $name (grep {/weights/} @::NAMES) {
    for my $way (qw(fanout proxy)) {
        my (%count, $wrong);
        for my $server (::held_at($way, $name, 30)->@*) {
            $wrong++ if 2 == grep { ($count{$_} // 0) / $weight{$_} < ($count{$server} // 0) / $weight{$server} } keys %weight;
            $count{$server}++;
        }
        # After 20 draws that find no second server, round robin chooses.
        cmp_ok $wrong // 0, '<=', 1, "$way to $name";
    }
}
is_deeply [ map { [ sort keys ::counts($_)->%* ] } ::both($_, (['']) x 6) ], [ ([ sort '$TEST_NGINX_FLEET_4', '$TEST_NGINX_FLEET_5' ]) x 2 ], $_
    for grep {/backups/} @::NAMES;



=== the key also holds for a list, a batch, a host from a variable and a stored task, and hash= overrides it
--- method: hash $arg_key
--- spool
--- config
    location /map      { fanout_map 1,2,3 http://weights/; }
    location /batch    { fanout_batch http://weights; }
    location /variable { fanout_task a http://$arg_name/; }
    location /own      { fanout_task a http://weights/ hash=fixed; }
    location /stored   { fanout_task a http://weights/held?$arg_key timeout=100ms; fanout_require 0; fanout_stragglers persist; }
--- scenario
my %own;
for my $key (1 .. 12) {
    my $body = { server => fetch_json("/proxy/weights/?key=$key")->{server} };
    matches fetch_json("/map?key=$key")->{results}, { map { $_ => { body => $body } } 1 .. 3 };
    matches batch([ item(1, '/') ], to => "/batch?key=$key"), [ { body => $body } ];
    matches fetch_json("/variable?name=weights&key=$key")->{results}{a}{body}, $body;
    $own{ fetch_json("/own?key=$key")->{results}{a}{body}{server} }++;
}
is keys %own, 1;

# With no failure marks, each attempt from the spool goes to the key's own server again.
nginx->reload(sub { s/(server \S+)( weight| *;)/$1 max_fails=0$2/g });
post_job "/stored?key=$_" for 1 .. 12;
wait_until 'each was tried again', sub { 12 == grep { $_ > 1 } values ::counts([ map { $_->{target} } backend->requests('/held')->@* ])->%* };
is $_->{server}, fetch_json('/proxy/weights/?key=' . $_->{target} =~ s/.*\?//r)->{server} for backend->requests('/held')->@*;
backend->release;

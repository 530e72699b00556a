# No user ever gets another's response. Seeded random clients overlap in locations that have every way to
# tell users apart, with every way to save a request. Each body says whom its server took the client for.

use lib 't/lib';
use Test::Fanout;

use experimental 'signatures';
use List::Util 'uniq';

plan skip_all => 'nginx is built without SSL' if !nginx->built_with('http_ssl');

my @USERS = qw(ann bob eve);
certificate 'ca';
certificate $_, issuer => 'ca', names => 'IP:127.0.0.1' for 'site', @USERS;

my ($box, $plain, $secure) = (sandbox(), 'http://$TEST_NGINX_BACKEND', 'https://127.0.0.1:$TEST_NGINX_PORT_1');
my $certificate = sub ($name) {"fanout_ssl_certificate $box/$name.crt; fanout_ssl_certificate_key $box/$name.key;"};

# How the server learns who the user is: a target, parameters, and other directives. USER is the user of the location.
our %IDENTITY = (
    forward => [ "$plain/header", 'forward' ],
    cookie  => [ "$plain/cookie", '"header=Cookie: $http_cookie"' ],
    hidden  => [ "$plain/header", '"header=X-User: $name" after=login', "fanout_task login $plain/header?ids=0 forward hidden cache=1h; fanout_set \$name login /0/user;" ],
    body    => [ "$plain/body",   'method=POST body=$http_x_user' ],
    query   => [ "$plain/query/\$http_x_user", '' ],
    hash    => [ 'http://fleet/server', 'hash=$http_x_user' ],
    bind    => [ "$plain/address", '', 'fanout_bind $http_x_address;' ],
    chosen  => [ "$secure/certificate", '', $certificate->('$http_x_user') ],
    fixed   => [ "$secure/certificate", '', $certificate->('USER') ],
);

# These hide the headers from the key, so only the server's own headers keep the users apart.
my %DECLARED = map { $_ => [ "$plain/$_", 'forward cache_key=all' ] } qw(vary private set-cookie);
%IDENTITY = (%IDENTITY, %DECLARED, named => [ "$plain/header", 'forward cache_key=$http_x_user' ]);

our %SAVING = (
    coalesce => 'coalesce',
    cache    => 'cache=20ms stale=1h',
    token    => 'cache_for=0.05',
    split    => 'cache=20ms chunk=2 split=.',
);
our %JUDGE = (any => '', own => q('success_if=[.. | .user? // empty] | length == 1'), none => 'success_if=false');

our $LOCATIONS = '';
for my $identity (sort keys %IDENTITY) {
    my ($target, $parameters, $directives) = ($IDENTITY{$identity}->@*, '');
    for my $saving (sort keys %SAVING) {
        for my $judge (sort keys %JUDGE) {
            my $content = "fanout_map \$arg_ids $target?ids=\$fanout_item name=a $parameters $SAVING{$saving} $JUDGE{$judge}; $directives";
            $LOCATIONS .= "location = /$identity/$saving/$judge/$_ { " . $content =~ s/\bUSER\b/$_/gr . " }\n" for @USERS;
        }
    }
}

sub server ($request) {
    my ($kind, $rest) = $request->{path} =~ m{^/([^/]+)/?(.*)};
    my %user = (
        cookie => $request->{headers}{cookie}, body => $request->{body}, query => $rest, server => $request->{server},
        address => $request->{client} =~ s/:\d+$//r, certificate => $request->{headers}{'x-subject'},
    );
    my %header = (vary => 'Vary: X-User', private => 'Cache-Control: private', 'set-cookie' => 'Set-Cookie: a=1');
    my %items  = map { $_ => { id => $_, user => $user{$kind} // $request->{headers}{'x-user'} } } split /,/, $request->{target} =~ s/.*ids=//r;
    return delay(rand 0.004), reply_json(\%items, 200, $header{$kind} // ());
}

sub options ($user) {
    my ($number) = grep { $USERS[$_] eq $user } 0 .. $#USERS;
    return headers => [ "X-User: $user", "Cookie: user=$user", 'X-Address: 127.0.0.' . (11 + $number) ];
}

sub pick (@all) { $all[ rand @all ] }

sub play ($seed, $rounds) {
    my (%own, %uses);
    srand $seed;
    for (1 .. $rounds) {
        my ($identity, $saving) = (pick(sort keys %IDENTITY), pick(sort keys %SAVING));
        my @clients = map {
            my ($user, $judge, @ids) = (pick(@USERS), pick(sort keys %JUDGE), grep { rand() < 0.6 } 1 .. 4);
            [ start("/$identity/$saving/$judge/$user?ids=" . join(',', @ids), options($user)), $user, $judge, \@ids, rand() < 0.1 ];
        } 1 .. 12;

        for (@clients) {
            my ($client, $user, $judge, $ids, $leaves) = @$_;
            $client->leave, next if $leaves;
            my $expected = $own{$identity}{$user} //= fetch_json("/$identity/plain/$user?ids=0", options($user))->{results}{'a/0'}{body}{0}{user};
            my $results  = $client->json->{results};
            for my $id (@$ids) {
                my $result = $results->{"a/$id"};
                my $item   = $saving eq 'split' ? $result->{body} : $result->{body}{$id};
                $uses{ $result->{cache} // 'own' }++;
                next if $item->{id} eq $id && $item->{user} eq $expected && !!$result->{ok} == ($judge ne 'none');
                return fail("/$identity/$saving/$judge for $user, with seed $seed") || diag explain($result);
            }
        }
    }
    cmp_ok scalar(uniq(values $own{$_}->%*)), '>', 1, "$_ tells users apart" for sort keys %own;
    cmp_ok $uses{$_} // 0, '>', 20, "some results are $_" for qw(own hit shared stale);
    return;
}

# A location that shares nothing shows what each user's own request brings.
for my $identity (sort keys %IDENTITY) {
    my ($target, $parameters, $directives) = ($IDENTITY{$identity}->@*, '');
    my $content = "fanout_map \$arg_ids $target?ids=\$fanout_item name=a " . $parameters =~ s/cache_key=\S+//r . "; $directives";
    $LOCATIONS .= "location = /$identity/plain/$_ { " . $content =~ s/\bUSER\b/$_/gr . " }\n" for @USERS;
}

add_block_preprocessor(sub ($block) { $block->set_value(config => $block->config . $LOCATIONS) });

run_blocks;

__DATA__

=== each answer has its own user's bodies
--- fleet: 20
--- http_config
    server {
        listen 127.0.0.1:$TEST_NGINX_PORT_1 ssl;
        ssl_certificate        $TEST_NGINX_SANDBOX/site.crt;
        ssl_certificate_key    $TEST_NGINX_SANDBOX/site.key;
        ssl_client_certificate $TEST_NGINX_SANDBOX/ca.crt;
        ssl_verify_client on;
        location / { proxy_pass http://$TEST_NGINX_BACKEND; proxy_set_header X-Subject $ssl_client_s_dn; }
    }
--- backend
'*' => \&::server
--- config
    fanout_ssl_trusted_certificate $TEST_NGINX_SANDBOX/ca.crt;
--- scenario
::play($ENV{FANOUT_TEST_SEED} // 1, 400);
